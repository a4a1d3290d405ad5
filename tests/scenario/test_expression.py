import pickle
from pathlib import Path

import pytest

from optuna_race.scenario import ScenarioError
from optuna_race.scenario._r.expression import Expression

VALUES = {"ten": "10", "one": "1.0", "big": "100000", "word": "tabu", "flag": "TRUE"}
IS_TEXT = dict.fromkeys([*VALUES, "gone"], True) | dict.fromkeys(["n", "x", "lost"], False)
VALUES |= {"n": 3, "x": 0.25}  # `gone` and `lost` are inactive.

R_ANSWERS = [
    line.split("\t")
    for line in Path(__file__).with_name("r_answers.tsv").read_text().splitlines()[1:]
]


@pytest.mark.parametrize(("answer", "source"), R_ANSWERS)
def test_an_expression_has_the_value_that_r_gives(answer, source):
    value = Expression(source, IS_TEXT).evaluate(VALUES)
    if answer in ("TRUE", "FALSE", "NA"):
        assert value is {"TRUE": True, "FALSE": False, "NA": None}[answer]
    else:
        assert value == pytest.approx(float(answer))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("wrod == 'a'", "Did you mean 'word'"),
        ("word == simulated", "put it in quotes"),
        ("word = 'a'", "Compare with '=='"),
        ("n<-1", "negative number"),
        ("n > 1 and x > 0", "Write '&'"),
        ("n in c(1)", "%in%"),
        ("(n > 1", "ends too early"),
        ("ten + 1 > 2", r"as.numeric\(ten\)"),
        ("word", "gets text"),
        ("word == c('a', 'b')", "can only follow '%in%'"),
        ("as.numerci(ten) > 1", "Did you mean 'as.numeric'"),
        ("round() > 1", "cannot take 0 arguments"),
        ("system('true') == 0", "not one of the supported functions"),
        ("(" * 200 + "n" + ")" * 200, "nested deeper than the limit"),
        ("!" * 5000 + "n", "nested deeper than the limit"),
        ("n + " * 30_000 + "n", "longer than the limit"),
    ],
    ids=lambda text: text[:25],
)
def test_a_mistake_is_named(source, message):
    with pytest.raises(ScenarioError, match=message):
        Expression(source, IS_TEXT)


def test_a_long_list_of_alternatives_is_not_deep():
    rule = Expression(" | ".join(f"n == {k}" for k in range(1000)), IS_TEXT)
    assert [rule.evaluate({"n": n}) for n in (999, 1000)] == [True, False]


def test_a_huge_range_is_not_written_out():
    assert Expression("n %in% 1:2000000000", IS_TEXT).evaluate(VALUES) is True


def test_an_expression_survives_plain_pickling():
    copy = pickle.loads(pickle.dumps(Expression("n * 2 + as.numeric(ten)", IS_TEXT)))
    assert copy.evaluate(VALUES) == 16
