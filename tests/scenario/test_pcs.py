import itertools

import pytest
from optuna.trial import FixedTrial

from optuna_race.scenario import ScenarioError, read_parameters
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


@pytest.mark.parametrize(
    ("rule", "meaning"),
    [
        ("u^2+u-v^2 > 4", lambda u, v, a, b, c: u**2 + v**2 > 4),
        ("(u + u-v) * 2 >= 3e0", lambda u, v, a, b, c: (u + v) * 2 >= 3),
        ("u > 0.5*u-v && 2 > u", lambda u, v, a, b, c: 2 > u > v / 2),
        ("(abs(u - u-v) < 1) || (ceil(u / 2) % 2 == 1)", lambda u, v, a, b, c: u == v or u > 0),
        ("u > -u-v + 2", lambda u, v, a, b, c: u > 2 - v),
        ("a > b", lambda u, v, a, b, c: a > b),
        ("mid <= a, a != b", lambda u, v, a, b, c: 1 <= a != b),
        ("a + u > 2", lambda u, v, a, b, c: a + u > 2),
        ("c > 9", lambda u, v, a, b, c: c > 9),
        ("c * u == 20", lambda u, v, a, b, c: c * u == 20),
    ],
)
def test_forbidden_clauses_compute_with_numbers_and_ordinals(folder, rule, meaning):
    text = "u real [0, 2] [0]\nu-v [0, 2] [0]i\na ordinal {low, mid, top} [low]\n"
    text += f"b ordinal {{low, top}} [low]\nc {{2, 10}} [2]\n{{ {rule} }}"
    space, levels = read_parameters(folder.write("space.pcs", text)), ["low", "mid", "top"]
    for u, v, a, b, c in itertools.product(range(3), range(3), range(3), (0, 2), (2, 10)):
        config = {"u": float(u), "u-v": v, "a": levels[a], "b": levels[b], "c": str(c)}
        assert space.is_forbidden(config) == meaning(u, v, a, b, c), config


def test_a_value_is_one_word_whatever_it_holds(folder):
    space = load(folder, r"""v {it's, C:\runs\new, a b, "c d"} [it's]""" + "\n{v = C:\\runs\\new}")
    words = [space.parameters.arguments({"v": v})[1:] for v in next(iter(space.parameters)).choices]
    assert words == [["it's"], [r"C:\runs\new"], ["a b"], ["c d"]]
    assert space.parameters.is_forbidden({"v": r"C:\runs\new"})


def test_the_contents_tell_the_format_and_not_the_suffix(folder):
    path = folder.write("space.pcs", 'depth "--depth " i (1, 9)\n[forbidden]\ndepth > 8')
    assert read_parameters(path).arguments({"depth": 3}) == ["--depth", "3"]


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
        ("{n + 1}", "cannot read the test"),
        ("{n + nn > 2}", "Did you mean 'n'"),
        ("{n + a > 2}", "no order"),
    ],
)
def test_a_mistake_gets_file_line_and_cause(folder, line, message):
    with pytest.raises(ScenarioError, match=rf"parameters\.txt:[23]: .*{message}"):
        load(folder, f"a {{x, y}} [x]\nn [1, 9] [1]i\n{line}")
