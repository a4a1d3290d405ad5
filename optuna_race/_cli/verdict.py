"""The closing comparison of `tune` and `solver`, as JSON and in words."""

import math
from collections.abc import Mapping
from typing import Any

from optuna_race._analysis.validate import Validation
from optuna_race._core.text import counted, shown


def compared(found: Validation, is_time: bool) -> dict[str, Any]:
    winner, baseline = found.entries[0], found.baseline
    assert baseline is not None
    own, other = ([run.status for run in entry.runs] for entry in (winner, baseline))
    numbers = {"gain": winner.gain, "low": winner.low, "high": winner.high}
    if is_time:
        ratios = (baseline.value / (baseline.value - gain) for gain in numbers.values())
        numbers = dict(zip(("speed_up", "low", "high"), ratios, strict=True))
        numbers |= {} if math.isfinite(winner.high) else {"low": math.nan, "high": math.nan}
    numbers |= {"value": winner.value, "baseline_value": baseline.value}
    return {
        "verdict": winner.verdict,
        **{name: x if math.isfinite(x) else None for name, x in numbers.items()},
        "n_instances": len(found.instance_names),
        "n_runs": len(own),
        "n_failed": own.count("failed"),
        "n_baseline_failed": other.count("failed"),
        "n_timeouts": own.count("timeout"),
        "n_baseline_timeouts": other.count("timeout"),
    }


def described(result: Mapping[str, Any]) -> str:
    if result["baseline"] is None:
        return f"Trial {result['trial']} wins. There is no baseline to compare it with."
    if (test := result["comparison"]) is None:
        return "The defaults stand: nothing has beaten them."
    where = f"{test['n_runs']} runs on {counted(test['n_instances'], test['on'] + ' instance')}"
    other = f"The best other setting, trial {test['trial']},"
    if test["verdict"] in ("gave a wrong answer", "fails more often"):
        return f"The defaults stand. {other} {test['verdict']} in {where}."
    numbers = {name: f"{x:.3g}" if isinstance(x, float) else "unknown" for name, x in test.items()}
    interval = f"(95% interval: {numbers['low']} to {numbers['high']})"
    if "speed_up" in test:
        claim = f"is {numbers['speed_up']} times as fast as the baseline {interval}"
    else:
        costs = f"from {shown(test['baseline_value'])} to {shown(test['value'])}"
        claim = f"takes the cost {costs}, a gain of {numbers['gain']} {interval}"
    text = f"The winner, trial {test['trial']}, {claim}, in {where}."
    if test["verdict"] != "better":
        text = f"The defaults stand, since there is no clear gain. {other} {claim}, in {where}."
    elif test["on"] == "training":
        text += " With 10 instances or more, some are held out to show that a gain carries over."
    for key, what in (("timeouts", "reached the time limit"), ("failed", "failed")):
        if any(counts := (test[f"n_{key}"], test[f"n_baseline_{key}"])):
            text += " {} of its runs and {} of the baseline's {}.".format(*counts, what)
    return text
