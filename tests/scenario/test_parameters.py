import contextlib
import json

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FixedTrial

from optuna_race import Forbidden
from optuna_race.scenario import ScenarioError, read_parameters
from optuna_race.scenario._files.configurations import configurations_text, read_configurations
from optuna_race.scenario._text import ScenarioWarning

PARAMETERS = """\
# A child may come before its parent.
tenure  "--tenure=" i     (1, 20)  | search == "tabu"
search  "--search " c     (tabu, "anneal", "hill climb")
heat    "--heat "   r,log (0.001, 100) | search %in% c("anneal")
effort  "--effort " o     (low, mid, high)
size    "-n "       i,log (2, 2^7)
keep    "-k "       i     (1, "size / 2")
rate    "--rate "   r     (-1, 1/2)
verbose ""          c     ("", "--verbose ")
mode    "--mode "   c     (batch)

[forbidden]
effort == "low" & size > 64
tenure > 18

[global]
digits = 3
"""
TABU = {"search": "tabu", "tenure": 7, "effort": "mid", "size": 9, "keep": 4, "rate": 0.25}
TABU["verbose"] = ""


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "parameters.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_parameters(path, **options)

    return read


def draws(space, n):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    found = []
    for _ in range(n):
        trial = study.ask()
        with contextlib.suppress(Forbidden):
            found.append((trial, space.suggest(trial)))
    return found


def test_each_type_becomes_its_optuna_distribution(read):
    trial = FixedTrial(TABU | {"search": "anneal", "heat": 1.0})
    read(PARAMETERS).suggest(trial)
    assert trial.distributions == {
        "search": CategoricalDistribution(["tabu", "anneal", "hill climb"]),
        "heat": FloatDistribution(0.001, 100, log=True),
        "effort": CategoricalDistribution(["low", "mid", "high"]),
        "size": IntDistribution(2, 128, log=True),
        "keep": IntDistribution(1, 4),
        "rate": FloatDistribution(-1, 0.5, step=0.001),
        "verbose": CategoricalDistribution(["", "--verbose "]),
    }
    assert read(PARAMETERS).ordinals == ("effort",)


def test_draws_obey_conditions_bounds_digits_and_rules(read):
    found = draws(space := read(PARAMETERS), 300)
    assert 200 < len(found) < 300
    for trial, config in found:
        assert ("tenure" in config) == (config["search"] == "tabu")
        assert ("heat" in config) == (config["search"] == "anneal")
        assert 1 <= config["keep"] <= config["size"] // 2
        assert all(
            round(config.get(name, 0), 3) == config.get(name, 0) for name in ("heat", "rate")
        )
        assert config["mode"] == "batch"
        assert config.get("tenure", 0) <= 18
        assert config["effort"] != "low" or config["size"] <= 64
        assert space.arguments(trial.params) == space.arguments(config)


def test_arguments_are_glued_split_and_in_file_order(read):
    space = read(PARAMETERS)
    tail = ["--effort", "mid", "-n", "9", "-k", "4", "--rate", "0.25"]
    assert space.arguments(TABU) == ["--tenure=7", "--search", "tabu", *tail, "--mode", "batch"]
    other = TABU | {"search": "hill climb", "tenure": None, "verbose": "--verbose "}
    assert space.arguments(other) == [
        *("--search", "hill", "climb", *tail, "--verbose", "--mode", "batch")
    ]


@pytest.mark.parametrize(
    ("value", "text"),
    [(1e-7, "0.0000001"), (1e15, "1000000000000000"), (0.1 + 0.2, "0.3"), (-0.0, "0"), (2.0, "2")],
)
def test_numbers_have_no_exponent_and_no_noise(read, value, text):
    space = read('x "" r (-1, 1e16)', digits=15)
    assert space.arguments({"x": value}) == [text]


def test_a_rule_on_an_inactive_parameter_does_not_forbid(read):
    space = read(PARAMETERS)
    assert space.is_forbidden(TABU | {"tenure": 19})
    assert not space.is_forbidden(TABU | {"search": "hill climb", "tenure": None})
    with pytest.raises(Forbidden, match="tenure > 18"):
        space.suggest(FixedTrial(TABU | {"tenure": 19}))


def test_a_negated_membership_holds_for_an_inactive_parent(read):
    space = read('on "" c (y, n)\na "" c (p, q) | on == "y"\nb "" i (1, 2) | !a %in% c("p")')
    assert space.suggest(FixedTrial({"on": "n", "b": 1})) == {"on": "n", "b": 1}


@pytest.mark.parametrize("saved", [b"", "".encode("utf-8-sig"), "".encode("utf-16"), b"# none\n"])
def test_an_empty_file_has_no_rules(read, tmp_path, caplog, saved):
    (tmp_path / "forbidden.txt").write_bytes(saved)
    assert not read('x "" r (0, 1)', forbidden_file=tmp_path / "forbidden.txt").is_forbidden({})
    assert caplog.messages == []


def test_irace_3_gives_rules_and_digits_from_outside(read, tmp_path):
    (tmp_path / "forbidden.txt").write_text("# rules\nx > 0.5 && x < 0.7\n")
    space = read('x "" r (0, 1)', forbidden_file=tmp_path / "forbidden.txt", digits=1)
    assert {config["x"] for _, config in draws(space, 200)} == {k / 10 for k in range(11)} - {0.6}


def test_a_bound_on_an_inactive_parameter_deactivates_and_an_empty_range_forbids(read):
    space = read('on "" c (y, n)\na "" i (1, 9) | on == "y"\nb "" r (3, a)')
    assert space.suggest(FixedTrial({"on": "n"})) == {"on": "n"}
    assert space.suggest(FixedTrial({"on": "y", "a": 3, "b": 3}))["b"] == 3
    with pytest.raises(Forbidden, match=r"range .* of b is empty"):
        space.suggest(FixedTrial({"on": "y", "a": 2}))


def test_values_may_hold_brackets_commas_hashes_and_quotes(read):
    space = read("""f "" c ("g(a, b)", h(1), "#f00", it's, "'one word'" , a|b) # comment""")
    assert next(iter(space)).choices == ("g(a, b)", "h(1)", "#f00", "it's", "'one word'", "a|b")
    assert space.arguments({"f": "'one word'"}) == ["one word"]
    assert space.arguments({"f": "it's"}) == ["it's"]


@pytest.mark.parametrize(
    "saved",
    [
        PARAMETERS.encode("utf-8-sig"),
        PARAMETERS.encode("utf-16"),
        ("\ufeff" + PARAMETERS).replace("\n", "\r\n").encode("utf-16-be"),
        ("# L\u00f3pez, \u00e0 la main\x85 x\n" + PARAMETERS).encode("latin-1"),
        PARAMETERS.replace("\n", "\r\n"),
        PARAMETERS.replace("\n", "\r"),
        PARAMETERS.replace("  ", "\t"),
        PARAMETERS.replace("\n", " \t\n"),
        PARAMETERS.replace('"', "'"),
        PARAMETERS.replace("     (", "(").replace(", ", ","),
        PARAMETERS.replace(", ", " , "),
        PARAMETERS.rstrip(),
    ],
    ids=range(12),
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, saved):
    def outcome(space):
        return [(config, space.arguments(config)) for _, config in draws(space, 25)]

    assert outcome(read(saved)) == outcome(read(PARAMETERS))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('a "" i (1, 2)', "already defined on line 1"),
        ("b --b i (1, 2)", "a switch in straight quotes"),
        ('b-c "" i (1, 2)', "a name of letters"),
        ('b "" x (1, 2)', "a type"),
        ('b "" i (1, 2', "never closed"),
        ('b "" i (1, 2) a == 1', "expected '|'"),
        ('b "" i (1, 2) |', "expected '|'"),
        ('b "" i (1, 2, 3)', "two bounds"),
        ('b "" i (2, 2)', "must be below"),
        ('b "" i (0.5, 2)', "must be whole"),
        ('b "" i (1, 3e9)', "32 bits"),
        ('b "" r (0, Inf)', "not a finite number"),
        ('b "" r,log (0, 1)', "above 0"),
        ('b "" r,log (1e-5, 1)', "digits = 5"),
        ('b "" r,log (1, "a")', "log scale cannot"),
        ('b "" c,log (1, 2)', "only the types i and r"),
        ('b "" c (x, y, x)', "listed twice"),
        ('b "" c (x, , y)', "value is missing"),
        ('b "" c ("x" "y")', "quote or a comma"),
        ('b "" o (1, 10, 5)', "must increase"),
        ('b "" i (1, 2) | b == 1', "cycle: b needs b"),
        ('beta "" i (1, 2) | betta == 1', "Did you mean 'beta'"),
        ("[forbiden]", r"Did you mean '\[forbidden\]'"),
    ],
)
def test_a_mistake_gets_file_line_and_cause(read, line, message):
    with pytest.raises(
        ScenarioError, match=rf"parameters\.txt:3: .*(?:{message})".replace("'|'", r"'\|'")
    ):
        read(f'a "" i (1, 5)\n\n{line}\n')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# nothing\n", "defines no parameter"),
        ("#" * 3_000_000, "larger than the limit of 2 MiB"),
        ("#" * 1_500_000, ":1: longer than the limit"),
        (b"\x7fELF\0\0", "not a text file"),
        ('a "" i (1, 2)\n[global]\ndigits = 16', ":3: digits must be"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_parameter_file_is_refused(read, content, message):
    with pytest.raises(ScenarioError, match=message):
        read(content)


class TestConfigurations:
    HEADER = "search tenure heat effort size keep rate verbose\n"

    @pytest.fixture
    def rows(self, read, tmp_path):
        def rows(text):
            (tmp_path / "table.txt").write_text(text)
            return read_configurations(tmp_path / "table.txt", read(PARAMETERS))

        return rows

    @pytest.mark.parametrize(
        "row",
        ['tabu 7 NA mid 9 4 0.25 ""', "best\t'tabu' 7.0 <NA> \"mid\" 9 4 0.2501 '' # default"],
    )
    def test_a_row_becomes_a_configuration(self, rows, row):
        assert rows(self.HEADER + row) == [TABU | {"mode": "batch"}]

    def test_a_file_of_comments_has_no_rows(self, rows):
        assert rows("# search tenure\n\n") == rows(self.HEADER) == []

    def test_a_forbidden_row_is_left_out_with_a_warning(self, rows):
        with pytest.warns(ScenarioWarning, match="table.txt:2: .*tenure > 18"):
            assert rows(self.HEADER + 'tabu 19 NA mid 9 4 0.25 ""') == []

    @pytest.mark.parametrize(
        ("row", "message"),
        [
            ('tabu 7 NA mid 9 4 0.25 ""', "already on line 2"),
            ('tabu 7 1 mid 9 4 0.25 ""', "heat is inactive"),
            ('tabu NA NA mid 9 4 0.25 ""', "tenure is active"),
            ('tabu 7 NA mid 9 5 0.25 ""', "not in the domain .* of keep"),
            ('tabu 7.5 NA mid 9 4 0.25 ""', "whole numbers"),
            ('tabu 7 NA hihg 9 4 0.25 ""', "Did you mean 'high'"),
            ("tabu 7", "2 values stand under 8 headings"),
        ],
    )
    def test_a_bad_row_gets_its_line(self, rows, row, message):
        with pytest.raises(ScenarioError, match=f"table.txt:3: .*{message}"):
            rows(f'{self.HEADER}tabu 7 NA mid 9 4 0.25 ""\n{row}')

    def test_a_bad_header_is_named(self, rows):
        with pytest.raises(ScenarioError, match="Did you mean 'tenure'"):
            rows(self.HEADER.replace("tenure", "tenur"))
        with pytest.raises(ScenarioError, match="no column for keep"):
            rows(self.HEADER.replace("keep", ""))


def real_scenario(reference_data, name):
    folder = reference_data / "irace-scenarios" / name
    expected = json.loads((folder / "expected.json").read_text())
    forbidden = folder / "forbidden.txt"
    space = read_parameters(
        folder / "parameters.txt",
        forbidden_file=forbidden if forbidden.exists() else None,
        digits=expected["migrated"]["digits"],
    )
    return folder, space, expected


@pytest.mark.parametrize("name", ["aco-csp", "automode", "dann-aco", "knapsack", "optlis"])
def test_real_files_read_as_irace_reads_them(reference_data, name):
    folder, space, expected = real_scenario(reference_data, name)
    assert len(space) == expected["migrated"]["n_parameters"]
    for ours, theirs in zip(space, expected["readParameters"].get("parameters", ()), strict=False):
        domain = list(ours.choices) or [ours.low, ours.high]
        assert [ours.name, ours.switch, ours.kind, ours.log, domain] == [
            theirs[key] for key in ("name", "switch", "type", "log", "domain")
        ]
    for probe in expected["probes"]:
        config = probe["active_values"]
        assert space.arguments(config) == probe["args"].split()
        assert space.is_forbidden(config) == probe["forbidden"]
        if not probe["forbidden"]:
            assert space.suggest(FixedTrial(config)) == config
    if "readConfigurationsFile" in expected:
        rows = expected["readConfigurationsFile"].get("rows", [])
        assert read_configurations(folder / "configurations.txt", space) == [
            {name: value for name, value in row.items() if value is not None} for row in rows
        ]


def test_a_real_rule_on_a_missing_parameter_stays_an_error(reference_data):
    assert len(read_parameters(reference_data / "irace-scenarios/cgp-jl/parameters.txt")) == 9
    with pytest.raises(ScenarioError, match=r"forbidden\.txt:\d+: .*'ga_elitism_rate'"):
        real_scenario(reference_data, "cgp-jl")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("value", ["a\u00d7b", "\u00b0\u00b1", "voil\u00e0", "5\u20ac"])
def test_short_texts_are_not_garbled(read, encoding, value):
    assert next(iter(read(f'x "" c (tea, {value}) # \u00e9'.encode(encoding)))).choices[1] == value


def test_written_configurations_read_back(read, tmp_path):
    space = read(
        r"""f "" c ("a b", "", "#c", "it's", "'q r'", '"s"', "t\u", "v\\", "1.0", "\"w\"")"""
        '\na "" r (0.1, 1)\nb "" r (0, "a / 3") | f != ""'
    )
    configs = [{"f": choice, "a": 1.0, "b": 1 / 3} for choice in next(iter(space)).choices]
    configs = [space.suggest(FixedTrial(config)) for config in configs]
    (tmp_path / "table.txt").write_text(configurations_text(configs, space))
    found = read_configurations(tmp_path / "table.txt", space)
    assert list(map(space.arguments, found)) == list(map(space.arguments, configs))
    assert [config["f"] for config in found] == [config["f"] for config in configs]
