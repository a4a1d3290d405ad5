import pytest
from optuna.trial import FixedTrial

from optuna_race.scenario import ScenarioError
from optuna_race.scenario._text import ScenarioWarning

OLD = """\
restart-mode {luby, geom,none} [geom]  # A comment.
@1:decay [1e-6, 1] [0.95]l
first [10,1000][100]il
level {1, 2, 3} [2]

Conditionals:
first | restart-mode in {geom, luby}
first | level in {2,3}
Forbidden:
{restart-mode=luby, level=3}
"""
NEW = """\
restart-mode categorical {luby, geom, none} [geom]
@1:decay real [0.000001, 1] [0.95] log
first integer [10, 1000] [100]log
level ordinal {1, 2, 3} [2]
first | restart-mode == geom && level > 1 || restart-mode in {luby} && level != 1
{ (restart-mode == luby) && (level >= 3) }
"""
DEFAULTS = {"restart-mode": "geom", "@1:decay": 0.95, "first": 100, "level": "2"}


def load(folder, text, options=""):
    folder.write("parameters.txt", text)
    return folder.options(options).load()


@pytest.mark.parametrize("text", [OLD, NEW], ids=["old", "new"])
def test_both_syntaxes_give_domains_conditions_rules_and_the_baseline(folder, text):
    scenario = load(folder, text)
    space = scenario.parameters
    assert scenario.baseline == DEFAULTS
    assert [(p.type, p.low, p.high) for p in space][1:3] == [
        ("r,log", 1e-6, 1),
        ("i,log", 10, 1000),
    ]
    for mode in ("luby", "geom", "none"):
        for level in "123":
            config = DEFAULTS | {"restart-mode": mode, "level": level}
            assert space.is_forbidden(config) == ((mode, level) == ("luby", "3"))
            if not space.is_forbidden(config):
                active = "first" in space.suggest(FixedTrial(config))
                assert active == (mode != "none" and level != "1")


@pytest.mark.parametrize("options", ["", "aclib = 1"])
def test_the_runner_gets_dash_name_and_value(folder, options):
    words = load(folder, OLD, options).runner.arguments(DEFAULTS | {"@1:decay": 2.5e-6})
    assert " ".join(words) == "-restart-mode geom -@1:decay 0.0000025 -first 100 -level 2"


def test_ordinals_compare_by_position_and_numbers_by_value(folder):
    space = load(
        folder,
        "o ordinal {low, mid, high} [low]\nn integer [1, 20] [5]\nm [1, 20] [9]i\n"
        "a {y, n} [y]\na | o < high && n in {5, 10}\n{n > m}\n{n=7.0, o=mid}",
    ).parameters
    config = {"o": "mid", "n": 10, "m": 10, "a": "y"}
    assert "a" in space.suggest(FixedTrial(config))
    assert "a" not in space.suggest(FixedTrial(config | {"o": "high"}))
    assert space.is_forbidden(config | {"m": 9})
    assert space.is_forbidden(config | {"n": 7})


def test_inactive_defaults_are_left_out_and_a_table_comes_first(folder):
    assert "first" not in load(folder, OLD.replace("[geom]", "[none]")).baseline
    folder.write("start.txt", "restart-mode @1:decay first level\nnone 0.5 NA 1")
    assert load(folder, OLD, 'configurationsFile = "start.txt"').baseline["@1:decay"] == 0.5
    with pytest.warns(ScenarioWarning, match="defaults are forbidden"):
        assert load(folder, OLD + "{level=2}").baseline is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b {x, y}", "cannot read"),
        ("b {x, y} [z]", "not in the domain"),
        ("b {x, x} [x]", "twice"),
        ("a [0, 1] [1]", "defined twice"),
        ("b [0, 1] [2]", "must lie between"),
        ("b [0, 1] [1]l", "above 0"),
        ("b [0.5, 9] [1]i", "must be whole"),
        ("b [1e-20, 1] [1]", "decimals"),
        ("n | aa in {x}", "Did you mean 'a'"),
        ("n | a in {z}", "not in the domain"),
        ("n | a > x", "no order"),
        ("n | n == 1", "cycle"),
        ("{a=x, n=many}", "not a finite number"),
        ("{a=x", "never closed"),
        ("{n + 1 > 2}", "cannot read the test"),
    ],
)
def test_a_mistake_gets_file_line_and_cause(folder, line, message):
    with pytest.raises(ScenarioError, match=rf"parameters\.txt:[23]: .*{message}"):
        load(folder, f"a {{x, y}} [x]\nn [1, 9] [1]i\n{line}")
