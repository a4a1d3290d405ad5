"""Whatever is in a file, a reader gives a usable result or a `ScenarioError`."""

import contextlib
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optuna_race import Forbidden
from optuna_race._study.optuna_internals import ScratchTrial
from optuna_race._study.space import picker
from optuna_race.scenario import ScenarioError, read_parameters
from optuna_race.scenario._files.configurations import read_configurations
from optuna_race.scenario._r.expression import FUNCTIONS, Expression
from tests.scenario.folders import Folder
from tests.scenario.test_parameters import PARAMETERS
from tests.scenario.test_pcs import NEW, OLD
from tests.scenario.test_scenario_file import OPTIONS_TEXT

seeded = settings(max_examples=250, derandomize=True, deadline=None, database=None)

SCRAPS = st.sampled_from(
    [*"\"'()|,#\\\n\t =;:-!`[]{}~/\0", "NA", "Inf", "1e999", "0", "c(", "%in%", "size", "1L", ""]
) | st.text(max_size=3)
TABLE = 'search tenure heat effort size keep rate verbose\ntabu 7 NA mid 9 4 0.25 ""\n'
CALLS = """\
execDir = file.path(".", paste0("", dirname("x")))
.names = sprintf("%02d-%s", seq(1, 9, by = 2), rep(Sys.getenv("NONE", "a"), 2))
targetRunnerLauncher = "sh"
"""


@st.composite
def damaged(draw, text):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.randoms(use_true_random=False)).randint(0, len(text))
        text = text[:start] + draw(SCRAPS) + text[start + draw(st.integers(0, 4)) :]
    return text


def files(text):
    return damaged(text) | damaged(text).map(lambda t: t.encode("utf-16")[:-1]) | st.binary()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Folder(tmp_path_factory.mktemp("properties"))


@contextlib.contextmanager
def read_or_refused():
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ScenarioError):
        yield


@seeded
@given(content=files(PARAMETERS) | damaged(OLD) | damaged(NEW), coordinate=st.floats(0, 1))
def test_a_damaged_parameter_file_is_refused_or_can_be_drawn_from(folder, content, coordinate):
    with read_or_refused(), contextlib.suppress(Forbidden):
        space = read_parameters(folder.write("damaged.txt", content))
        config = space.suggest(ScratchTrial(picker(lambda name, axis: coordinate)))
        assert not space.is_forbidden(config)
        assert all(isinstance(word, str) for word in space.arguments(config))


@seeded
@given(content=files(OPTIONS_TEXT + CALLS))
def test_a_damaged_scenario_file_is_refused_or_has_instances(folder, content):
    folder.write("scenario.txt", content)
    with read_or_refused():
        assert folder.load().train


@seeded
@given(content=files(TABLE))
def test_a_damaged_table_is_refused_or_holds_allowed_configurations(folder, content):
    space = read_parameters(folder.write("clean.txt", PARAMETERS))
    with read_or_refused():
        for config in read_configurations(folder.write("damaged.txt", content), space):
            assert not space.is_forbidden(config)


OPERATORS = ["|", "&", "==", "<", "+", "-", "*", "/", "^", "%%", "%/%", "%in%", ":"]
EXPRESSIONS = st.recursive(
    st.sampled_from(["n", "s", "0", "-1", "0.5", "1e308", "Inf", "NA", "TRUE", "3L", "'a'", "'7'"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds(
            "{}({})".format,
            st.sampled_from([*FUNCTIONS, "c", "!", "-"]),
            st.lists(inner, max_size=3).map(", ".join),
        )
    ),
    max_leaves=6,
)


@seeded
@given(source=EXPRESSIONS, n=st.none() | st.floats(-9, 9), s=st.none() | st.text(max_size=2))
def test_an_expression_that_was_accepted_never_fails_later(source, n, s):
    try:
        expression = Expression(source, {"n": False, "s": True})
    except ScenarioError:
        return
    assert isinstance(expression.evaluate({"n": n, "s": s}), int | float | None)
