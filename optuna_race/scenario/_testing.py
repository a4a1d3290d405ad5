"""The test phase: chosen configurations and the baseline, on held-out instances."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, NamedTuple

import optuna
from optuna.trial import FixedTrial, FrozenTrial

from optuna_race._analysis.results import elites, races
from optuna_race._analysis.validate import Entry, Validation
from optuna_race._core.log import logger
from optuna_race._core.runs.table import has_cost
from optuna_race._frontends.dashboard import validate
from optuna_race._study.optuna_internals import Store
from optuna_race._study.stored import candidate_of, read_attrs, write_attr
from optuna_race.scenario._contents import digest_of
from optuna_race.scenario._identity import identities
from optuna_race.scenario._kept_runs import held_out_objective, instance_keys
from optuna_race.scenario._results import Json, described, finite
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._text import warn

_AFTER_TUNING = "optuna_race:scenario:test"
_LATEST = "optuna_race:scenario:latest_test"


class Effort(NamedTuple):
    """How the runs of a test or an ablation are made."""

    pool: Executor | None
    n_repeats: int = 1
    fresh: bool = False


def after_tuning(scenario: Scenario, study: optuna.Study, pool: Executor | None) -> Json | None:
    """A finished scenario makes no run when it is started again, unless a test run had failed."""
    trials, store = _chosen(scenario, study), Store(study)
    if not scenario.test_instances or not trials:
        return None
    names = [instance.name for instance in scenario.test_instances]
    asked = [[described(scenario, candidate_of(t), t.params) for t in trials], names]
    setting = [_data_key(scenario, store), scenario.baseline, scenario.settings["confidence"]]
    # The report takes a test for stale once the study has grown.
    setting.append(len(store.trials()))
    kept = read_attrs(store).get(_AFTER_TUNING)
    if kept and kept["asked"] == asked and not _has_failures(kept["result"]):
        if kept.get("setting") == setting:
            return dict(kept["result"])
        # The first release knew instances only by name, which is enough where they are no files.
        found = identities(scenario, store, scenario.test_instances, "test")
        if "setting" not in kept and not any(identity["files"] for identity in found):
            if scenario.baseline is not None:
                warn("the stored test phase lacks the baseline. `optuna-race test` includes it.")
            return dict(kept["result"])
    result = of_elites(scenario, study, scenario.baseline, Effort(pool))
    write_attr(store, _AFTER_TUNING, {"asked": asked, "setting": setting, "result": result})
    return result


def of_elites(
    scenario: Scenario,
    study: optuna.Study,
    baseline: Mapping[str, Any] | None,
    effort: Effort,
    own_instances: bool = True,
) -> Json:
    """It becomes the study's latest test. `own_instances` are those of the scenario file."""
    trials, store = _chosen(scenario, study) or elites(study)[:1], Store(study)
    result = _test(scenario, study, trials, baseline, effort)
    data = _data_key(scenario, store) if own_instances else None
    write_attr(store, _LATEST, {"data": data, "result": result})
    return result


def of_configurations(scenario: Scenario, configs: list[Json], pool: Executor | None) -> Json:
    study = optuna.create_study()
    study.add_trials(_as_trial(scenario.parameters, config) for config in configs)
    return _test(scenario, study, study.trials, scenario.baseline, Effort(pool))


def latest(scenario: Scenario, study: optuna.Study) -> Json | None:
    """The latest test, if it is still of the winner and of the instances as they are."""
    store = Store(study)
    attrs = read_attrs(store)
    if (kept := attrs.get(_LATEST, attrs.get(_AFTER_TUNING))) is None:
        return None
    winner = elites(study)[0]
    tested = kept["result"]["configurations"][0]
    if tested["arguments"] != scenario.runner.arguments(winner.params):
        cause = "another configuration has won since"
    elif kept.get("data") and kept["data"] != _data_key(scenario, store):
        cause = "the test instances have changed since"
    else:
        return dict(kept["result"])
    warn(f"the stored test is left out: {cause}. Make a new one with `optuna-race test`.")
    return None


def _data_key(scenario: Scenario, store: Store) -> str:
    return digest_of(instance_keys(scenario, store, scenario.test_instances))


def _has_failures(result: Json) -> bool:
    entries = [*result["configurations"], *filter(None, [result.get("baseline")])]
    return any(None in entry["costs"] for entry in entries)


def _as_trial(space: ParameterSpace, config: Json) -> FrozenTrial:
    space.suggest(trial := FixedTrial(config))
    return optuna.create_trial(params=trial.params, distributions=trial.distributions, value=0)


def _chosen(scenario: Scenario, study: optuna.Study) -> list[FrozenTrial]:
    n_elites = scenario.settings["testNbElites"]
    chosen = {candidate_of(trial): trial for trial in elites(study)[:n_elites]}
    if scenario.settings["testIterationElites"]:
        trials = study.get_trials(deepcopy=False)
        for race in races(study):
            for candidate in race.elites[:n_elites] if race.kind == "race" else ():
                chosen.setdefault(candidate, trials[candidate])
    return list(chosen.values())


def _test(
    scenario: Scenario,
    study: optuna.Study,
    trials: list[FrozenTrial],
    baseline: Mapping[str, Any] | None,
    effort: Effort,
) -> Json:
    instances, others = scenario.test_instances, " and the baseline" * (baseline is not None)
    logger.info(f"Testing {len(trials)} configuration(s){others} on {len(instances)} instance(s).")
    with held_out_objective(scenario, Store(study), instances, effort.fresh) as objective:
        found = validate(
            study,
            objective,
            instances,
            baseline=baseline,
            trials=trials,
            n_repeats=effort.n_repeats,
            confidence=scenario.settings["confidence"],
            seed=scenario.settings.seed or 0,
            executor=effort.pool,
        )
    runs = found.entries[0].runs
    return {
        "instances": [instances[run.instance].name for run in runs],
        "seeds": [run.seed for run in runs],
        "n_repeats": len(runs) // len(instances),
        "confidence": found.confidence,
        "configurations": [
            _entry(scenario, entry, found) | _comparison(entry, found) for entry in found.entries
        ],
        "baseline": found.baseline and _entry(scenario, found.baseline, found),
    }


def _entry(scenario: Scenario, entry: Entry, found: Validation) -> Json:
    everyone = [*found.entries, *filter(None, [found.baseline])]
    slots = zip(*(other.runs for other in everyone), strict=True)
    return described(scenario, entry.runs[0].candidate, entry.params) | {
        "value": finite(entry.value) if any(map(has_cost, entry.runs)) else None,
        "n_averaged": sum(any(map(has_cost, slot)) for slot in slots),
        "n_failed": entry.n_failed,
        "costs": [finite(run.cost) for run in entry.runs],
        "times": [run.time for run in entry.runs],
        "statuses": [run.status for run in entry.runs],
    }


def _comparison(entry: Entry, found: Validation) -> Json:
    if found.baseline is None:
        return {}
    is_baseline = entry.runs[0].candidate == found.baseline.runs[0].candidate
    numbers = {name: finite(getattr(entry, name)) for name in ("gain", "low", "high")}
    return numbers | {"verdict": "is the baseline" if is_baseline else entry.verdict}
