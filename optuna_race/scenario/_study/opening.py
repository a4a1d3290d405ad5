"""The study of a scenario: new, or the one that the same command began earlier."""

import dataclasses
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import BaseStorage

from optuna_race._analysis.results import runs
from optuna_race._study import stored
from optuna_race._study.joining import differences
from optuna_race._study.journal import open_journal
from optuna_race._study.lock import sole_driver
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import problem_of
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._study.identity import (
    SPACE,
    START,
    StudyDiffers,
    check_study,
)
from optuna_race.scenario._study.search import SearchSetup
from optuna_race.scenario._text import ScenarioError, warn

# How long another process may take between making a study and noting its seed.
_START_SECONDS = 5.0


def open_study(
    scenario: Scenario, search: SearchSetup, journal: Path | None, name: str | None
) -> tuple[optuna.Study, Scenario]:
    """The study to tune, and the scenario as that study reads it."""
    storage = open_journal(journal) if journal else optuna.storages.InMemoryStorage()
    seed = scenario.settings.seed

    def create(name: str, load_if_exists: bool = True) -> optuna.Study:
        return optuna.create_study(
            storage=storage,
            study_name=name,
            sampler=search.sampler,
            pruner=search.pruner,
            direction="minimize",
            load_if_exists=load_if_exists,
        )

    usual = name or scenario.settings.path.stem
    try:
        study = create(usual, load_if_exists=False)
    except optuna.exceptions.DuplicatedStudyError:
        study = create(usual)
        if name is None and seed is not None and _awaited_seed(study) != seed:
            study = create(_name_with_seed(scenario))
    with sole_driver(study):
        attrs = _attrs(study)
        if SPACE in attrs and not runs(study):
            # An attempt that made no run must not bind the scenario that was mended after it.
            optuna.delete_study(study_name=study.study_name, storage=storage)
            study = create(study.study_name)
        elif seed is not None and (own := _seed_of(attrs)) not in (None, seed):
            raise ScenarioError(
                f"the study {study.study_name!r} has the seed {own}, not {seed}. Go on with "
                f"--seed {own}, or name another study."
            )
        scenario = _checked(scenario, study)
        _check_setup(scenario, search, _attrs(study))
        for config in scenario.initial:
            study.enqueue_trial(scenario.parameters._tuned(config), skip_if_exists=True)
    return study, scenario


def find_study(
    scenario: Scenario, journal: Path | None, name: str | None
) -> tuple[optuna.Study, Scenario]:
    """The study that `open_study` would go on with, which must exist."""
    if journal is None or not journal.is_file():
        cause = f"there is no journal {journal}" if journal else "logFile is empty"
        raise ScenarioError(f"{cause}. Tune first with optuna-race run, or name --journal PATH.")
    storage = open_journal(journal)
    names, seed = optuna.get_all_study_names(storage), scenario.settings.seed
    if name is None:
        name = scenario.settings.path.stem
        if name in names and seed is not None and _seed_of(_attrs(_load(storage, name))) != seed:
            name = _name_with_seed(scenario)
    if name not in names:
        choice = f"Choose one with --study: {', '.join(names)}." if names else "Tune first."
        raise ScenarioError(f"there is no study {name!r} in {journal}. {choice}")
    study = _load(storage, name)
    if SPACE not in _attrs(study):
        raise ScenarioError(f"the study {name!r} in {journal} was not made from a scenario.")
    return study, _checked(scenario, study)


def studies_in(journal: Path, own: optuna.Study) -> list[optuna.Study]:
    """The studies of a journal, less `own`."""
    if not journal.is_file():
        if stored.WARM_START.format(0) not in _attrs(own):
            raise ScenarioError(f"--warm-start: there is no journal {journal}.")
        warn(f"there is no journal {journal}, so the study goes on with its earlier warm start.")
        return []
    storage, location = open_journal(journal), Store(own).location()
    names = optuna.get_all_study_names(storage)
    if isinstance(location, Path) and location.samefile(journal):
        names.remove(own.study_name)
    if not names:
        raise ScenarioError(
            f"--warm-start: {journal} holds no earlier study. If the new one is to stand beside "
            "its source, name it with --study."
        )
    return [_load(storage, name) for name in names]


def _checked(scenario: Scenario, study: optuna.Study) -> Scenario:
    attrs = _attrs(study)
    check_study(scenario, Store(study), scenario.settings.seed)
    if stored.SETUP not in attrs:
        return scenario
    (own,) = attrs.get(stored.METHOD, {}).get("aggregates", ["mean"])
    if scenario.chosen_aggregate not in (None, own):
        raise StudyDiffers(f"it began with --aggregate {own}, not {scenario.chosen_aggregate}")
    if own != scenario.aggregate:
        warn(f"the study {study.study_name!r} keeps the --aggregate {own} that it began with.")
    return dataclasses.replace(scenario, chosen_aggregate=own)


def _check_setup(scenario: Scenario, search: SearchSetup, attrs: Mapping[str, Any]) -> None:
    """`optimize` would refuse too, but with advice for Python."""
    if stored.SETUP in attrs:
        problem = problem_of(scenario.objective)
        setup = problem.setup(stored.LOCK_STEP, search.variant, 0, problem.terms([1.0]))
        if difference := next(differences(attrs, setup), None):
            raise StudyDiffers(difference)


def _name_with_seed(scenario: Scenario) -> str:
    return f"{scenario.settings.path.stem}-seed{scenario.settings['seed']}"


def _seed_of(attrs: Mapping[str, Any]) -> int | None:
    seed: int | None = attrs.get(stored.SETUP, attrs.get(START, {})).get("seed")
    return seed


def _awaited_seed(study: optuna.Study) -> int | None:
    """The jobs of an array start together, each with a seed of its own."""
    deadline = time.monotonic() + _START_SECONDS
    while SPACE not in (attrs := _attrs(study)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return _seed_of(attrs)


def _attrs(study: optuna.Study) -> dict[str, Any]:
    return stored.read_attrs(Store(study))


def _load(storage: BaseStorage, name: str) -> optuna.Study:
    return optuna.load_study(study_name=name, storage=storage)
