import contextlib
import json

import pytest

from optuna_race.scenario import ScenarioError
from optuna_race.scenario._files.options import OPTIONS
from optuna_race.scenario._files.scenario import read_settings
from optuna_race.scenario._study.search import search_for
from optuna_race.scenario._text import ScenarioWarning

pytestmark = pytest.mark.filterwarnings("error::optuna_race.scenario._text.ScenarioWarning")

OPTIONS_TEXT = """\
maxExperiments <- 2 * 1e3 ; deterministic = TRUE  # two statements
testType = "t-test-holm"
confidence =
    .9
targetCmdline = "{seed} {instance} --tag '#1;' {targetRunnerArgs}"
instances = c("a b",   # over
              3:4)     # two lines
seed = NA
softRestartThreshold = ""
targetRunnerData = NULL
repairConfiguration = ""
.note = "names that start with a dot are the user's own"
nbCandidates = 8L
"""
MEANING = {
    "trainInstancesFile": "instances.txt",
    "maxExperiments": 2000,
    "deterministic": True,
    "testType": "t-test-holm",
    "confidence": 0.9,
    "targetCmdline": "{seed} {instance} --tag '#1;' {targetRunnerArgs}",
    "instances": ["a b", "3", "4"],
    "nbConfigurations": 8,
}


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", " \t\r\n").encode("utf-16"),
        lambda text: ("# r\u00e9glage\n" + text.rstrip()).encode("latin-1"),
        lambda text: text.replace('"t-test-holm"', "'t-test-holm'").replace(" = ", "\t=").encode(),
    ],
)
def test_assignments_mean_what_they_mean_in_r(folder, saved):
    folder.write("scenario.txt", saved(folder.options(OPTIONS_TEXT).scenario.read_text()))
    settings = read_settings(folder.scenario)
    assert {name: settings[name] for name in OPTIONS if settings.is_changed(name)} == MEANING


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('system("touch ran")', "Remove it"),
        ('library("irace")', "name = value"),
        ("if (TRUE) seed = 1", "not an assignment"),
        ('execDir = system("touch ran", intern = TRUE)', 'execDir = "text in quotes"'),
        ('execDir = paste0("a", Sys.Date())', 'execDir = "text in quotes"'),
        ("parallel = parallel::detectCores()", "parallel = 1"),
        ("targetRunner = function(experiment, scenario) {\n  1\n}", "in a script"),
        ("repairConfiguration = function(x) x", r"\[forbidden\]"),
        ('instances = list.files("x")', "trainInstancesFile"),
    ],
)
def test_r_code_is_refused_with_its_line_and_a_way_out(folder, monkeypatch, line, advice):
    monkeypatch.chdir(folder.path)
    with pytest.raises(ScenarioError, match=r"scenario\.txt:4: .*R code.*") as error:
        folder.options(line).load()
    error.match(advice)
    assert not (folder.path / "ran").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("maxExperiment = 5", "Did you mean 'maxExperiments'"),
        ("maxexperiments = 5", "Did you mean 'maxExperiments'"),
        ("maxExperiments = 10.5", "whole number"),
        ("maxExperiments = 1,000", "cannot read"),
        ("maxExperiments = c(1, 2)", "one value"),
        ("maxExperiments =", "has no value"),
        ("confidence = 95", "from 0.* to 0.9"),
        ("elitist = 2", "0 or 1"),
        ('testType = "t-tset"', "Did you mean 't-test'"),
        ("execDir = ./runs", "in quotes"),
        ('execDir = "runs', "quote"),
        ('execDir = "runs"', "no folder .*runs"),
        ('parameterFile = "paramters.txt"', "Did you mean 'parameters.txt'"),
        ("maxTime = 100", "both set"),
        ("maxTime = .hours * 3600", "no variable '.hours'"),
        ('source("more.R")', "no file .*more.R"),
        ('source("scenario.txt")', "sources itself"),
        ('execDir = sprintf("%d", 1.5)', "does not suit"),
        ('execDir = sprintf("%s%s", 1)', "more formats"),
        ("instances = rep(1:1000, 2e9)", "limit"),
        ('.a = "ab"' + "; .a = paste0(.a, .a)" * 60, "limit"),
        ("capping = 1", "needs boundMax"),
        ("blockSize = 4", "6 instances do not form blocks of 4"),
        ('batchmode = "slurm"', "not supported.*srun"),
        ('targetRunnerData = "x"', "R object.*targetCmdline"),
        ('targetRunner = "instances.txt"', "chmod"),
        ('targetRunnerLauncher = "no-such-interpreter"', "no program"),
        ('targetCmdline = "{seed} {instance}"', "must contain {targetRunnerArgs}"),
        ('targetCmdline = "{seed} {instnce} {targetRunnerArgs}"', "Did you mean 'instance'"),
        ("instances = 1:2000000000", "limit"),
    ],
)
def test_a_mistake_gets_file_line_and_cause(folder, line, message):
    with pytest.raises(ScenarioError, match=rf"scenario\.txt:4: .*{message}"):
        search_for(folder.options(line).load(), None)


@pytest.mark.parametrize(
    ("line", "message"),
    [("maxExperiments = 0", "no budget"), ('trainInstancesFile = ""', "no inst")],
)
def test_what_is_missing_is_named(folder, line, message):
    with pytest.raises(ScenarioError, match=message):
        search_for(folder.options(line).load(), None)


@pytest.mark.parametrize(
    "line",
    [
        'recoveryFile = "old.Rdata"',
        "budgetEstimation = 0.2",
        "loadBalancing = 0",
        'boundType = "instance"',
        "boundAsTimeout = 0",
        "cappingAfterFirstTest = 1",
        "minExperiments = 10",
        "boundPar = 10; boundMax = 5",
        'targetRunnerLauncherArgs = "{targetRunner} {targetRunnerArgs}"',
        'colour = "red"',
        "elitistLimit = 0",
        "softRestart = 0",
    ],
)
def test_an_option_that_is_not_honoured_is_named(folder, line):
    with pytest.warns(ScenarioWarning, match=rf"scenario\.txt:4: .*{line.split()[0]}"):
        search_for(folder.options(line).load(), "gaussian")


def test_the_irace_variant_takes_the_options_of_the_plan(folder):
    folder.options(
        "mu = 7; elitist = 0; elitistNewInstances = 2; elitistLimit = 0; postselection = 0\n"
        "minNbSurvival = 2; nbExperimentsPerIteration = 0; nbIterations = 3; softRestart = 0\n"
        'firstTest = 4; eachTest = 2; confidence = 0.9; testType = "t-test-holm"'
    )
    search = search_for(folder.load(), "irace")
    assert (
        vars(search.sampler._settings.variant).items()
        >= {
            "mu": 7,
            "elitist": False,
            "new_slots": 2,
            "idle_tests": 0,
            "post_selection": False,
            "min_survivors": 2,
            "runs_per_race": None,
        }.items()
    )
    pruner = search.pruner
    assert (pruner.first_test, pruner.each_test, pruner.confidence) == (4, 2, 0.9)
    assert (pruner.correction, search.budget["n_races"]) == ("holm", 3)


def test_min_experiments_rises_to_the_least_budget_of_irace(folder):
    folder.write("parameters.txt", "".join(f'p{k} "" r (0, 1)\n' for k in range(8)))
    for asked, budget in ((1, 300), (400, 400)):  # irace refuses fewer than 300 for 8 parameters.
        scenario = folder.options(f"maxExperiments = 0; minExperiments = {asked}").load()
        assert search_for(scenario, "irace").budget["max_runs"] == budget


def test_a_folder_of_instances_is_read_recursively_and_sorted(folder):
    for name in ("b 2.tsp", "a/z.tsp", "c.tsp", ".DS_Store", ".git/HEAD"):
        folder.write(f"data/{name}", "")
    (folder.path / "data/a/loop").symlink_to(folder.path / "data")
    train = folder.options('trainInstancesFile = ""; trainInstancesDir = "data"').load().train
    assert [(instance.id, instance.words) for instance in train] == [
        (number, (f"{folder.path}/data/{name}",))
        for number, name in (("1", "a/z.tsp"), ("2", "b 2.tsp"), ("3", "c.tsp"))
    ]


def test_a_line_of_an_instance_list_is_split_unless_it_names_a_file(folder):
    folder.write("data/with space.tsp", "")
    folder.write("list.txt", '# list\n  a.tsp --time 5 # note\n\nwith space.tsp\n"b c.tsp" 7')
    test = (
        folder.options('testInstancesDir = "data"; testInstancesFile = "list.txt"')
        .load()
        .test_instances
    )
    data = folder.path / "data"
    assert [(instance.id, instance.words) for instance in test] == [
        ("1t", (f"{data}/a.tsp", "--time", "5")),
        ("2t", (f"{data}/with space.tsp",)),
        ("3t", (f"{data}/b c.tsp", "7")),
    ]


@pytest.mark.parametrize(
    ("line", "journal"),
    [
        ("", "irace.journal"),
        ('execDir = "out"; logFile = "logs/a.Rdata"', "out/logs/a.journal"),
        ('logFile = "run.1"', "run.1.journal"),
        ('logFile = ""', None),
    ],
)
def test_the_journal_stands_beside_the_log_of_irace(folder, line, journal):
    (folder.path / "out").mkdir()
    assert folder.options(line).load().journal == (journal and folder.path / journal)


@pytest.mark.parametrize(
    "name", ["aco-csp", "automode", "cgp-jl", "dann-aco", "knapsack", "optlis"]
)
def test_real_scenario_files_of_both_generations_are_read(reference_data, name):
    folder = reference_data / "irace-scenarios" / name
    literals = json.loads((folder / "expected.json").read_text())["scenario"]["literals"]
    foreign = literals.pop("dependencyFile", None)  # An option of one group's fork of irace.
    with pytest.warns(match="dependencyFile") if foreign else contextlib.nullcontext():
        settings = read_settings(folder / "scenario.txt")
    assert {key: settings[key] for key in literals} == {
        key: None if value == "" else value for key, value in literals.items()
    }


# The right-hand sides are what R 4 gives, as text.
@pytest.mark.parametrize(
    ("source", "values"),
    [
        ('paste0("i", 1:3, ".tsp")', ["i1.tsp", "i2.tsp", "i3.tsp"]),
        ('paste(c("a", "b"), .n * 2)', ["a 40", "b 40"]),
        ('paste("a", c(1.5, 1e5), sep = "-", collapse = "+")', ["a-1.5+a-1e+05"]),
        ('paste0("a", NULL, TRUE)', ["aTRUE"]),
        ('file.path(.dir, c("x", "y"), "z")', ["data/x/z", "data/y/z"]),
        ('sprintf("%s/%03d-%.1f%%", .dir, 9:10, 0.25)', ["data/009-0.2%", "data/010-0.2%"]),
        ("seq(10, .n, by = 5) / 2", ["5", "7.5", "10"]),
        ("rep(c(2, seq(2)), 2)", ["2", "1", "2", "2", "1", "2"]),
        ("max(1:.n, 3) +\n  floor(maxExperiments / 3)", ["53"]),
        ('c(basename("a/b.txt"), dirname("a/b.txt"), dirname("b"))', ["b.txt", "a", "."]),
        ('c(Sys.getenv("SET"), Sys.getenv("NOT_SET", unset = "no"))', ["7", "no"]),
        ('as.integer(Sys.getenv("SET")) %/% 2', ["3"]),
        ('ifelse(.n > 5, "big", "small")', ["big"]),
        ("""c('say "a"', "it's", "say \\"b\\" # c")""", ['say "a"', "it's", 'say "b" # c']),
    ],
)
def test_variables_and_plain_functions_give_what_r_gives(folder, monkeypatch, source, values):
    monkeypatch.setenv("SET", "7")
    folder.options(f'.n = 20; .dir <- "data"\ninstances = {source}')
    assert read_settings(folder.scenario)["instances"] == values


def test_a_variable_that_is_used_needs_no_dot(folder):
    assert read_settings(folder.options("seeds = 4; seed = seeds").scenario)["seed"] == 4


@pytest.mark.parametrize(("chdir", "bound"), [("", 2), (", chdir = TRUE", 1)])
def test_source_reads_another_file_in_its_place(folder, chdir, bound):
    folder.write("sub/base.txt", '.n = 50; seed = 9; mu = 9\nexecDir = "sub"\nsource("bound.txt")')
    folder.write("sub/bound.txt", "boundMax = 1")
    folder.write("bound.txt", "boundMax = 2")
    scenario = folder.options(f'source("sub/base.txt", local = TRUE{chdir})\nmu = .n').load()
    assert [scenario.settings[name] for name in ("seed", "mu", "boundMax")] == [9, 50, bound]
    assert scenario.runner.folder == folder.path / "sub"
    folder.write("sub/base.txt", "\nseed = 1.5")
    with pytest.raises(ScenarioError, match=r"base\.txt:2: seed must be"):
        folder.load()


def test_of_two_budgets_in_runs_the_larger_holds(folder):
    assert search_for(folder.options("minExperiments = 900").load(), None).budget["max_runs"] == 900


def test_the_test_instances_have_their_old_names(folder):
    folder.write("held/a", "")
    folder.options('testInstanceDir = "held"; testInstanceFile = "instances.txt"')
    assert folder.load().test_instances[0].words == (f"{folder.path}/held/a",)


def test_listed_instances_are_found_in_the_folder_of_irace_3(folder):
    folder.write("Instances/a", "")
    with pytest.warns(ScenarioWarning, match="as in irace 3"):
        assert folder.load().train[0].words == (f"{folder.path}/Instances/a",)
    assert folder.options('trainInstancesDir = ""').load().train[0].words == ("a",)
    folder.write("a", "")
    assert folder.options("").load().train[0].words == ("a",)


@pytest.mark.parametrize(
    ("line", "aggregate"),
    [
        ("", "rank"),
        ('testType = "t-test-holm"', "mean"),
        ("capping = 1; boundMax = 5", "mean"),
        ('capping = 1; boundMax = 5; testType = "F-test"', "mean"),
    ],
)
def test_the_test_decides_the_aggregate(folder, line, aggregate):
    assert folder.options(line).load().aggregate == aggregate


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ('paste0("n", (1:2) * 100000L)', ["n100000", "n200000"]),
        ("paste(-100000L, abs(1e5L - 0L), 1e5, 200000L / 2L)", ["-100000 100000 1e+05 1e+05"]),
        ("seq(100000L, 200000L, by = 100000L)", ["100000", "200000"]),
        ("c(100000L, 0.5, TRUE, 0x10)", ["1e+05", "0.5", "1", "16"]),
        ('ifelse(TRUE, c("a", "b"), "c")', ["a"]),
        (r'c("caf\u00e9", "\U{1F600}", "caf\xc3\xa9", "\101\\u")', ["café", "😀", "café", "A\\u"]),
        (r'"C:\data\runs"', [r"C:\data\runs"]),
    ],
)
def test_values_have_the_types_and_the_escapes_of_r(folder, source, values):
    assert read_settings(folder.options(f"instances = {source}").scenario)["instances"] == values


def test_a_hash_is_no_comment_in_the_name_of_a_file(folder):
    for name in ("run#1.cnf", "my #2.cnf"):
        folder.write(name, "")
    folder.write("instances.txt", "run#1.cnf\nmy #2.cnf\nrun#1.cnf -t 5 # hard\nb#easy\n")
    words = [instance.words for instance in folder.load().train]
    assert words == [("run#1.cnf",), ("my #2.cnf",), ("run#1.cnf", "-t", "5"), ("b",)]


@pytest.mark.parametrize(
    "text",
    ["algo = ./wrapper\nrun_obj = runtime", "pcs-file = a.pcs\ncutoffTime = 5", "ta x\ncutoff 5"],
)
def test_a_scenario_of_smac_is_called_one(folder, text):
    folder.write("scenario.txt", text)
    with pytest.raises(ScenarioError, match="SMAC"):
        folder.load()
