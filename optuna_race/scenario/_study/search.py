"""A scenario's options as a sampler, a pruner and a budget."""

from typing import Any, NamedTuple

from optuna_race import _variants
from optuna_race._core.lockstep.capping import Capping
from optuna_race._core.lockstep.plan import usual_races
from optuna_race._core.variant import Variant
from optuna_race._frontends.pruners import FriedmanPruner, TTestPruner
from optuna_race._frontends.sampler import RaceSampler
from optuna_race._variants.irace import Irace
from optuna_race.scenario._files.options import ScenarioOptions
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._text import warn

_PLAN_FIELDS = {
    "nbExperimentsPerIteration": "runs_per_race",
    "minNbSurvival": "min_survivors",
    "mu": "mu",
    "elitist": "elitist",
    "elitistNewInstances": "new_slots",
    "elitistLimit": "idle_tests",
    "postselection": "post_selection",
}
_CORRECTIONS: dict[str, Any] = {"t-test-bonferroni": "bonferroni", "t-test-holm": "holm"}


class SearchSetup(NamedTuple):
    """`budget` holds the keyword arguments of `optimize` that follow from the scenario."""

    variant: str
    test: str
    sampler: RaceSampler
    pruner: FriedmanPruner | TTestPruner
    budget: dict[str, Any]


def search_for(scenario: Scenario, variant_name: str | None) -> SearchSetup:
    settings = scenario.settings
    variant = _variant(settings, variant_name or _variants.DEFAULT_VARIANT)
    if settings["nbConfigurations"] == 1:
        raise settings.error("nbConfigurations", "a race needs nbConfigurations of 2 or more.")
    sampler = RaceSampler(
        variant,
        n_candidates=settings["nbConfigurations"] or None,
        seed=settings.seed,
    )
    test = scenario.test_type
    return SearchSetup(variant.name, test, sampler, _pruner(settings, test), _budget(scenario))


def _variant(settings: ScenarioOptions, name: str) -> Variant:
    if name == "irace":
        plan = {field: settings[key] for key, field in _PLAN_FIELDS.items()}
        for field in ("runs_per_race", "min_survivors"):
            plan[field] = plan[field] or None  # Zero is irace's word for "automatic".
        restart, threshold = settings["softRestart"], settings["softRestartThreshold"]
        return Irace(**plan, soft_restart=restart, threshold=threshold)
    for key in filter(settings.is_changed, [*_PLAN_FIELDS, "softRestart", "softRestartThreshold"]):
        warn(f"{settings.place(key)}: the variant {name} ignores {key}; --variant irace uses it.")
    return _variants.VARIANTS[name]()


def _pruner(settings: ScenarioOptions, test: str) -> FriedmanPruner | TTestPruner:
    options = {
        "confidence": settings["confidence"],
        "first_test": settings["firstTest"] if settings.is_given("firstTest") else None,
        "each_test": settings["eachTest"],
    }
    if test == "F-test":
        return FriedmanPruner(**options)
    return TTestPruner(**options, correction=_CORRECTIONS.get(test))


def _budget(scenario: Scenario) -> dict[str, Any]:
    settings = scenario.settings
    _check_budget(settings)
    max_runs = max(settings["maxExperiments"], settings["minExperiments"])
    if settings["minExperiments"] >= settings["maxExperiments"] and max_runs:
        max_runs = max(max_runs, _least_budget(scenario))
    capping = Capping(
        statistic=settings["cappingType"],
        digits=settings["boundDigits"],
        min_time=settings["minMeasurableTime"],
    )
    return {
        "max_runs": max_runs or None,
        "max_target_time": settings["maxTime"] or None,
        "n_races": settings["nbIterations"] or None,
        "capping": scenario.capping and capping,
    }


def _check_budget(settings: ScenarioOptions) -> None:
    budgets = [name for name in ("maxExperiments", "minExperiments", "maxTime") if settings[name]]
    if not budgets:
        raise settings.error("", "there is no budget. Set maxExperiments or maxTime.")
    if "maxTime" in budgets and len(budgets) > 1:
        cause = f"{budgets[0]} and maxTime are both set. Set one of them to 0."
        raise settings.error("maxTime", cause)
    if 0 < settings["minExperiments"] < settings["maxExperiments"]:
        place = settings.place("minExperiments")
        warn(f"{place}: minExperiments is ignored, since maxExperiments is larger.")


def _least_budget(scenario: Scenario) -> int:
    """The fewest runs with which irace would start."""
    settings, block = scenario.settings, scenario.settings["blockSize"]
    usual = usual_races(scenario.parameters._n_tuned)
    n_races = settings["nbIterations"] or usual
    each, new = settings["eachTest"] * block, settings["elitistNewInstances"] * block
    n_slots = max(settings["mu"], settings["firstTest"] * block)
    if not settings["elitist"]:
        n_slots += 5 * each
    elif n_races <= 5:
        n_slots += each + (n_races - 1) * max(each, new)
    else:
        n_slots += each + (n_races - 5) * new + 5 * max(each, new)
    return int(((settings["minNbSurvival"] or usual) + 1) * n_races * n_slots)
