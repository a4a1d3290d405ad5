"""The `optuna-race check` command."""

import argparse
import logging
import shlex

from optuna_race._cli.log import verbosity
from optuna_race._cli.printing import number, table
from optuna_race._cli.setting_up import scenario_of
from optuna_race._workers.target import Result
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._space import ParameterSpace, value_text
from optuna_race.scenario._study.dry_run import DryRun, dry_run
from optuna_race.scenario._study.search import SearchSetup, search_for


def check(arguments: argparse.Namespace) -> None:
    scenario = scenario_of(arguments)
    search = search_for(scenario, arguments.variant)
    print(_space(scenario.parameters), end="\n\n", flush=True)
    with verbosity(logging.WARNING):
        start = dry_run(scenario, search)
    print(_plan(scenario, search, start), end="\n\n")

    runner, (config, instance, seed, context) = scenario.runner, start.first_run
    print(f"Trying: {shlex.join(runner.command(config, instance, seed, context))}", flush=True)
    result = runner.run(config, instance, seed, context=context)
    if runner.evaluator is not None:
        result = runner.evaluate(instance, seed, context.candidate, [context.candidate])
    print(_answer(result), flush=True)


def _space(parameters: ParameterSpace) -> str:
    n_fixed = len(parameters) - parameters._n_tuned
    rows = [
        [
            p.name,
            f'"{p.switch}"',
            p.type,
            p.domain,
            f"| {p.condition.source}" if p.condition else "",
        ]
        for p in parameters
    ]
    parts = [f"Parameters ({parameters._n_tuned} to tune, {n_fixed} fixed)", table(rows)]
    if parameters._rules:
        parts += ["Forbidden", table([rule.source] for rule in parameters._rules)]
    return "\n".join(parts)


def _plan(scenario: Scenario, search: SearchSetup, start: DryRun) -> str:
    settings, budget, race = scenario.settings, search.budget, start.first_race
    baseline = scenario.baseline
    limits = {"max_runs": "runs", "max_target_time": "of reported time", "n_races": "races"}
    spend = [f"{value_text(budget[key])} {unit}" for key, unit in limits.items() if budget[key]]
    first = f"{len(race.candidates)} candidates"
    if race.kind == "pilot":
        first += ", to measure the time of a run"
    bound = f"{value_text(settings['boundMax'])}, {'' if scenario.capping else 'no '}capping"
    rows = [
        [
            "instances",
            f"{len(scenario.train)} to train on, {len(scenario.test_instances)} to test on",
        ],
        ["initial configurations", str(len(scenario.initial))],
        ["baseline", shlex.join(scenario.runner.arguments(baseline)) if baseline else "none"],
        ["budget", ", at most ".join(spend)],
        ["search", f"{search.variant}, {search.test} at confidence {settings['confidence']}"],
        ["winner", f"the best by {scenario.aggregate}"],
        ["first race", first],
        ["bound", bound if settings["boundMax"] else "none"],
        ["runs at once", str(max(1, settings["parallel"]))],
        ["folder", str(scenario.runner.folder)],
        ["journal", str(scenario.journal or "none")],
    ]
    return f"Plan\n{table(rows)}"


def _answer(result: Result) -> str:
    if result.status == "rejected":
        return "The runner works. It answered Inf, which rejects this configuration."
    time = "" if result.time is None else f", time {number(result.time)}"
    return f"The runner works: cost {number(result.cost)}{time}."
