import csv
import html
import re
import shlex

import pytest

from optuna_race._cli import markup
from tests.scenario.folders import PARAMETERS


def test_report_writes_a_page_and_a_table(cli, tune, folder):
    n_runs, journal = tune()["n_runs"], folder.path / "irace.journal"
    cli("report", journal, "--csv", folder.path / "runs.csv")
    assert "<html" in (folder.path / "irace.html").read_text()
    assert len((folder.path / "runs.csv").read_text().splitlines()) == n_runs + 1
    assert "journal itself" in cli("report", journal, "-o", journal, status=1).err
    assert "no journal" in cli("report", folder.path / "missing.journal", status=1).err
    assert not (folder.path / "missing.journal").exists()
    tune("--study", "second")
    assert "scenario, second" in cli("report", journal, status=1).err


def test_exported_elites_start_another_tuning(cli, tune, folder):
    elites = tune()["elites"]
    cli("export", folder.path, "--elites", folder.path / "elites.txt")
    scenario = folder.options('configurationsFile = "elites.txt"').load()
    assert scenario.initial == [elite["params"] for elite in elites]
    for name in ("elites.txt", "irace.journal", "parameters.txt", "scenario.txt"):
        error = cli("export", folder.path, "--csv", folder.path / name, status=1).err
        assert "Name another file" in error


def test_the_csv_has_every_training_and_test_run(cli, tune, folder, with_baseline):
    folder.write("held-out.txt", "=1+1\nv\n")
    tune()
    cli("export", folder.path, "--csv", folder.path / "runs.csv")
    with open(folder.path / "runs.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    keys = ("phase", "configuration", "seed", "instance_name", "params_x")
    assert sorted([row[key] for key in keys] for row in rows) == sorted(
        ["test" if "t" in c[1] else "training", c[0], c[2], c[3].replace("=", "'="), c[5]]
        for c in folder.calls()
    )
    best = folder.study().best_trial
    own = [row for row in rows if row["trial"] == str(best.number)]
    assert {(row["phase"], int(row["params_x"])) for row in own} == {
        (phase, best.params["x"]) for phase in ("training", "test")
    }
    for row in rows:
        cost = (int(row["params_x"]) - 30) ** 2 + int(row["seed"]) % 7
        assert float(row["cost"]) == cost + 500 * (row["params_mode"] == "bad")


def test_the_table_has_the_test_only_while_it_is_current(cli, tune, folder, with_baseline):
    folder.write("u", "1")
    result = tune()
    test, baseline_is_elite = result["test"], any(e["is_baseline"] for e in result["elites"])
    rows = [line.split("|")[1:-1] for line in cli("export", folder.path).out.splitlines()]
    table = {row[0].strip(): [cell.strip() for cell in row[1:]] for row in rows}
    assert table["trial"][-1].endswith("baseline)" if baseline_is_elite else "baseline")
    assert float(table["mean cost, test"][-1]) == pytest.approx(test["baseline"]["value"])
    assert table["verdict"][0] == "better"
    assert "verdict & better" in cli("export", folder.path, "--latex", "-").out
    folder.write("u", "2")
    output = cli("export", folder.path)
    assert "verdict" not in output.out and "instances have changed" in output.err


def test_users_text_stays_text_in_markup():
    rows = [["a_b", "1"], ["[x]|<b>*y*", "--z 5% $&#{\\}~^\nw"]]
    assert markup.latex(rows).splitlines()[2:5:2] == [
        r"a\_b & 1 \\",
        r"{[}x]\textbar{}\textless{}b\textgreater{}{*}y{*} & -{}-z 5\% \$\&\#\{\textbackslash{}\}"
        r"\textasciitilde{}\textasciicircum{} w \\",
    ]
    last = markup.markdown(rows).splitlines()[2]
    assert " ".join(last.split()) == r"| \[x\]\|\<b\>\*y\* | --z 5% \$\&#{\\}\~^ w |"


def test_the_report_names_configurations_as_the_terminal_does(cli, tune, folder, with_baseline):
    folder.write("parameters.txt", 'tag "<b>" c (one)\n' + PARAMETERS)
    folder.script("target-runner", "echo $7")
    tune()
    # An extended study's elites are in trials of other numbers.
    result = tune("--max-experiments", 70)
    cli("ablation", folder.path, "--from", 2)
    cli("report", folder.path / "irace.journal")
    page = (folder.path / "irace.html").read_text(encoding="utf-8").partition("<body>")[2]
    winner, text = result["elites"][0], re.sub("<script.*?</script>", "", page, flags=re.S)
    assert f"Trial {winner['trial']} wins" in text
    assert winner["trial"] == folder.study().best_trial.number
    assert f"<pre>{html.escape(shlex.join(winner['arguments']))}</pre>" in text
    assert f"<td>{result['test']['baseline']['value']:.4g}</td>" in text
    assert f"to trial {winner['trial']}." in text
    assert not re.search(r"configuration \d|stale", page, flags=re.I)
