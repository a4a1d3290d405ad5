"""The `optuna-race ablation` command."""

from __future__ import annotations

import argparse
import json
from concurrent.futures import Executor
from itertools import pairwise

from optuna_race._analysis.ablation import Ablation
from optuna_race._cli import printing, setting_up
from optuna_race._cli.log import logging_for
from optuna_race._core.log import logger
from optuna_race._frontends.dashboard import ablation as walk
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race.scenario._kept_runs import held_out_objective
from optuna_race.scenario._results import Json, finite
from optuna_race.scenario._scenario import Scenario
from optuna_race.scenario._space import value_text


def ablation(arguments: argparse.Namespace, ranks: Executor | None) -> None:
    scenario = setting_up.scenario_of(arguments)
    on_test = arguments.on == "test" or (
        arguments.on is None and setting_up.names_test_instances(arguments)
    )
    if on_test:
        setting_up.require_test_instances(scenario)
    with logging_for(scenario.settings), setting_up.workers(scenario.settings, ranks) as pool:
        scenario, study, summary = setting_up.tuned(scenario, arguments)
        source = setting_up.configuration(arguments.source, "--from", scenario, study)
        target = setting_up.configuration(arguments.target, "--to", scenario, study)
        effort = setting_up.effort_of(scenario, arguments, pool)
        instances = scenario.test_instances if on_test else scenario.train
        where = f"{len(instances)} {'test' if on_test else 'training'} instance(s)"
        logger.info(f"Trying the changes one by one on {where}.")
        with held_out_objective(scenario, Store(study), instances, effort.fresh) as objective:
            found = walk(
                study,
                objective,
                instances,
                baseline=source,
                target=None if arguments.target == "winner" else target,
                n_repeats=effort.n_repeats,
                seed=scenario.settings.seed or 0,
                executor=pool,
            )
    start, end = (_called(who) for who in (arguments.source, arguments.target))
    path = stored.read_attrs(Store(study))[stored.ABLATION]
    stored.write_attr(Store(study), stored.ABLATION, path | {"start": start, "end": end})
    result: Json = {key: summary[key] for key in ("study", "journal")} | {
        "instances": [instance.name for instance in instances],
        "n_repeats": effort.n_repeats,
        "steps": _steps(scenario, found),
    }
    if arguments.json:
        print(json.dumps(result, indent=2), flush=True)
        return
    n_runs = len(instances) * effort.n_repeats
    print(f"From {start} to {end}, with {n_runs} runs a step on {where}")
    print(_table(result["steps"], start), flush=True)
    if found.caution:
        print(f"\n{found.caution.replace('the baseline', start)}")


def _steps(scenario: Scenario, found: Ablation) -> list[Json]:
    return [
        {
            "parameter": step.parameter,
            "params": scenario.parameters._active(step.params),
            "arguments": scenario.runner.arguments(step.params),
            **{name: finite(getattr(step, name)) for name in ("value", "gain", "low", "high")},
            "clear": step.clear,
        }
        for step in found.steps
    ]


def _called(who: str) -> str:
    if who in ("baseline", "winner"):
        return f"the {who}"
    return f"configuration {who}" if who.isdecimal() else f"the first row of {who}"


def _table(steps: list[Json], start: str) -> str:
    rows = [["change", "mean cost", "gain so far", "95% interval", ""]]
    rows.append([start, printing.number(steps[0]["value"]), "", "", ""])
    for before, step in pairwise(steps):
        old, new = before["params"], step["params"]
        # Those that the change switches on come after it.
        names = sorted(new, key=lambda name: name != step["parameter"])
        first, *rest = [
            f"{name}: {value_text(old.get(name, 'NA'))} -> {value_text(new[name])}"
            for name in names
            if old.get(name) != new[name]
        ]
        numbers = [printing.number(step["value"]), printing.gain(step["gain"])]
        remark = "" if step["clear"] else "no clear change"
        rows.append([first, *numbers, printing.interval(step), remark])
        rows += [[f"  with {change}", "", "", "", ""] for change in rest]
    return printing.table(rows)
