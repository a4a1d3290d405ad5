"""The test phase: chosen configurations and the baseline, on held-out instances."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import optuna
from optuna.trial import FixedTrial, FrozenTrial

from optuna_race._analysis.held_out import Effort, HeldOut, open_held_out, winner_of
from optuna_race._analysis.results import elites, races
from optuna_race._analysis.summary import Entry
from optuna_race._analysis.validate import Validation, compare
from optuna_race._core.log import logger
from optuna_race._core.runs.table import has_cost
from optuna_race._frontends.dashboard import show_results
from optuna_race._study.migrations import OLD_DATA
from optuna_race._study.optuna_internals import Store
from optuna_race._study.stored import candidate_of, read_attrs
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._space import ParameterSpace
from optuna_race.scenario._study.contents import digest_of
from optuna_race.scenario._study.identity import identities, options_of
from optuna_race.scenario._study.objective import ScenarioObjective
from optuna_race.scenario._study.results import Json, described, finite
from optuna_race.scenario._text import warn


class Tested(dict[str, Any]):
    """A validation as the commands give it with `--json`."""

    def __init__(self, scenario: Scenario, found: Validation) -> None:
        self.found, runs = found, found.entries[0].runs
        super().__init__(
            instances=[found.instance_names[run.instance] for run in runs],
            seeds=[run.seed for run in runs],
            n_repeats=len(runs) // found.n_instances,
            n_trained=found.n_trained,
            measure=found.measure,
            confidence=found.confidence,
            configurations=[_entry(scenario, entry, found) for entry in found.entries],
            baseline=found.baseline and _entry(scenario, found.baseline, found),
        )


def held_out_on(
    scenario: Scenario,
    study: optuna.Study,
    instances: Sequence[Instance],
    kind: str,
    effort: Effort,
) -> contextlib.AbstractContextManager[HeldOut]:
    """A scenario knows what decides a run, so stored ones are taken over unless `fresh` is set."""
    keys = _instance_keys(scenario, Store(study), instances)
    effort = effort._replace(
        seed=scenario.settings.seed or 0,
        # An evaluator's costs depend on who else is tested, and on files that the runner leaves.
        fresh=effort.fresh or scenario.runner.evaluator is not None,
        key=lambda i, seed, config: digest_of(
            [keys[i], str(seed), *scenario.runner.arguments(config)]
        ),
    )
    # With --only-test there may be no training instances.
    objective = ScenarioObjective(scenario, scenario.train or instances)
    return open_held_out(study, objective, instances, kind, effort)


def after_tuning(scenario: Scenario, study: optuna.Study, pool: Executor | None) -> Tested | None:
    """A finished scenario makes no run when it is started again, unless a test run had failed."""
    trials, kept = _chosen(scenario, study), _current(study)
    if not scenario.test_instances or not trials:
        return None
    if kept and _answers(kept, scenario, study, trials):
        return Tested(scenario, kept)
    effort = Effort(executor=pool, fresh=False)
    held_out, found = _test(scenario, study, trials, scenario.baseline, effort)
    # With nothing new to say, it does not displace a later `optuna-race test`.
    if held_out.n_new or not kept:
        _store(held_out, found, _data(scenario, study))
    return Tested(scenario, found)


def of_elites(
    scenario: Scenario,
    study: optuna.Study,
    baseline: Mapping[str, Any] | None,
    effort: Effort,
    own_instances: bool = True,
) -> Tested:
    """It becomes the study's latest test. `own_instances` are those of the scenario file."""
    trials = _chosen(scenario, study) or elites(study)[:1]
    held_out, found = _test(scenario, study, trials, baseline, effort)
    _store(held_out, found, _data(scenario, study) if own_instances else "")
    return Tested(scenario, found)


def of_configurations(scenario: Scenario, configs: list[Json], pool: Executor | None) -> Tested:
    study = optuna.create_study()
    study.add_trials(_as_trial(scenario.parameters, config) for config in configs)
    effort = Effort(executor=pool)
    return Tested(scenario, _test(scenario, study, study.trials, scenario.baseline, effort)[1])


def latest(scenario: Scenario, study: optuna.Study) -> Tested | None:
    """The latest test, if it is still of the study and of the instances as they are."""
    kept = Validation.stored_in(read_attrs(Store(study)))
    if kept is None or not kept.entries[0].runs:
        return None
    if _current(study) is None:
        cause = "the study has gone on since"
    elif kept.data not in ("", OLD_DATA) and not _is_of_the_instances(kept, scenario, study):
        cause = "the test instances have changed since"
    else:
        return Tested(scenario, kept)
    warn(f"the stored test is left out: {cause}. Make a new one with `optuna-race test`.")
    return None


def _current(study: optuna.Study) -> Validation | None:
    store = Store(study)
    kept = Validation.stored_in(read_attrs(store))
    return None if kept is None or kept.is_stale(len(store.trials()), winner_of(study)) else kept


def _answers(
    kept: Validation, scenario: Scenario, study: optuna.Study, trials: list[FrozenTrial]
) -> bool:
    """Whether it is the test that would be made now, and every run of it has a cost."""
    baseline = kept.baseline and scenario.parameters._tuned(kept.baseline.params)
    return (
        [entry.candidate for entry in kept.entries] == list(map(candidate_of, trials))
        and (baseline == scenario.baseline or kept.data == OLD_DATA)
        and (kept.confidence, kept.n_slots) == (scenario.settings["confidence"], kept.n_instances)
        and all(has_cost(run) for entry in kept.rows for run in entry.runs)
        and _is_of_the_instances(kept, scenario, study)
    )


def _is_of_the_instances(kept: Validation, scenario: Scenario, study: optuna.Study) -> bool:
    if kept.data.removeprefix(OLD_DATA) == _data(scenario, study):
        return True
    # Where instances are no files, their names are enough.
    found = identities(scenario, Store(study), scenario.test_instances, "test")
    return (
        kept.data.startswith(OLD_DATA)
        and kept.instance_names == [instance.name for instance in scenario.test_instances]
        and not any(identity["files"] for identity in found)
    )


def _instance_keys(scenario: Scenario, store: Store, instances: Sequence[Instance]) -> list[str]:
    """Equal keys mean the same instance, with the same contents, run in the same way."""
    role = "train" if instances is scenario.train else "test"
    found = zip(instances, identities(scenario, store, instances, role), strict=True)
    options = options_of(scenario)
    return [
        digest_of([json.dumps([options, instance.id, identity], sort_keys=True)])
        for instance, identity in found
    ]


def _data(scenario: Scenario, study: optuna.Study) -> str:
    return digest_of(_instance_keys(scenario, Store(study), scenario.test_instances))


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
) -> tuple[HeldOut, Validation]:
    instances, others = scenario.test_instances, " and the baseline" * (baseline is not None)
    logger.info(f"Testing {len(trials)} configuration(s){others} on {len(instances)} instance(s).")
    with held_out_on(scenario, study, instances, Validation.KIND, effort) as held_out:
        return held_out, compare(held_out, trials, baseline, scenario.settings["confidence"])


def _store(held_out: HeldOut, found: Validation, data: str) -> None:
    held_out.finish(dataclasses.replace(found, data=data))
    show_results(held_out.study)


def _entry(scenario: Scenario, entry: Entry, found: Validation) -> Json:
    """A rank is no cost, so `value` is then the mean cost, and only `score` is the rank."""
    slots = zip(*(other.runs for other in found.rows), strict=True)
    value = entry.value if entry.mean is None else entry.mean
    result = described(scenario, entry.trial, entry.runs[0].candidate, entry.params) | {
        "value": finite(value) if any(map(has_cost, entry.runs)) else None,
        "score": finite(entry.value),
        "n_averaged": sum(any(map(has_cost, slot)) for slot in slots),
        "n_failed": entry.n_failed,
        "costs": [finite(run.cost) for run in entry.runs],
        "times": [run.time for run in entry.runs],
        "statuses": [run.status for run in entry.runs],
    }
    if entry.gain is None:
        return result
    numbers = {name: finite(getattr(entry, name)) for name in ("gain", "low", "high")}
    return result | numbers | {"verdict": found.verdict_on(entry)}
