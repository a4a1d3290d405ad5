"""The study of a scenario: new, or the one that the same command began earlier."""

from __future__ import annotations

import itertools
from pathlib import Path

import optuna

from optuna_race._analysis.results import runs
from optuna_race._study.journal import open_journal
from optuna_race._study.lock import sole_driver
from optuna_race._study.optuna_internals import Store
from optuna_race._study.stored import read_attrs, write_attr
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._search import Search
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._text import ScenarioError

_SPACE = "optuna_race:scenario:space"


def open_study(scenario: Scenario, search: Search, journal: Path | None, name: str) -> optuna.Study:
    storage = open_journal(journal) if journal else optuna.storages.InMemoryStorage()

    def create() -> optuna.Study:
        return optuna.create_study(
            storage=storage,
            study_name=name,
            sampler=search.sampler,
            pruner=search.pruner,
            direction="minimize",
            load_if_exists=True,
        )

    study, space = create(), _description(scenario.space)
    with sole_driver(study):
        stored = read_attrs(Store(study)).get(_SPACE)
        if stored is not None and not runs(study):
            # An attempt that made no run must not bind the scenario that was mended after it.
            optuna.delete_study(study_name=name, storage=storage)
            study, stored = create(), None
        if stored is None:
            write_attr(Store(study), _SPACE, space)
        elif stored != space:
            raise ScenarioError(
                f"The parameters have changed since the study {name!r} in {journal} began: "
                f"{_first_difference(stored, space)}. Undo the change, or start afresh with "
                "--study NAME or --journal FILE."
            )
        fixed = {parameter.name for parameter in scenario.space if parameter.is_fixed}
        for config in scenario.initial:
            params = {key: value for key, value in config.items() if key not in fixed}
            study.enqueue_trial(params, skip_if_exists=True)
    return study


def _description(space: ParameterSpace) -> list[str]:
    """What gives stored results their meaning. Layout, comments and order are no part of it."""
    lines = [f"[forbidden] {rule.canonical}" for rule in space._rules]
    for p in space:
        digits = f" digits={p.digits}" if p.kind == "r" else ""
        condition = f" | {p.condition.canonical}" if p.condition else ""
        lines.append(f'{p.name} "{p.switch}" {p.type} {p.domain}{digits}{condition}')
    return sorted(set(lines))


def _first_difference(old: list[str], new: list[str]) -> str:
    gone, come = sorted(set(old) - set(new)), sorted(set(new) - set(old))
    was, now = next(itertools.zip_longest(gone, come, fillvalue="nothing"))
    return f"it had {was}, and now there is {now}"
