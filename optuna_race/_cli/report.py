"""The `optuna-race report` command."""

import argparse
from pathlib import Path

import optuna

import optuna_race
from optuna_race.visualization import write_report


def report(arguments: argparse.Namespace) -> None:
    journal: Path = arguments.journal
    output = arguments.output or journal.with_suffix(".html")
    study = _load(journal, arguments.study)
    for path in filter(None, (output, arguments.csv)):
        if path.exists() and path.samefile(journal):
            raise ValueError(f"{path} is the journal itself. Name another file to write.")
    write_report(study, output)
    print(output)
    if arguments.csv:
        optuna_race.export_csv(study, arguments.csv)
        print(arguments.csv)


def _load(journal: Path, name: str | None) -> optuna.Study:
    # Opening a journal would create it.
    if not journal.is_file():
        raise FileNotFoundError(f"there is no journal {journal}.")
    storage = optuna_race.open_journal(journal)
    names = optuna.get_all_study_names(storage)
    if not names:
        raise ValueError(f"{journal} holds no study.")
    if name not in names and (name is not None or len(names) > 1):
        raise ValueError(f"Choose a study of {journal} with --study: {', '.join(names)}.")
    return optuna.load_study(study_name=name or names[0], storage=storage)
