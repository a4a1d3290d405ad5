"""The winner's changes as the log, the commands and the pages list them."""

from collections.abc import Callable, Mapping
from typing import Any

from optuna_race._analysis.ablation import Ablation
from optuna_race._analysis.changes import changes_of
from optuna_race._analysis.estimates import Estimator
from optuna_race._analysis.summary import Entry
from optuna_race._core.runs.aggregates import title_of
from optuna_race._core.text import text_table

Params = Mapping[str, Any]

# A gain below this part of its interval's width would show only as digits of noise.
_NOISE = 0.005


class EstimatedChanges(Ablation):
    """Like an ablation, but from the model of the search's runs."""

    @property
    def heading(self) -> str:
        return f"What each change of {self.steps[-1].label} brings, as estimated from all runs:"

    @property
    def conclusion(self) -> str:
        text = "For fewer changes, keep the top rows: they are the best choice of so many."
        return text * (len(self.steps) > 2)

    def table(self) -> list[list[str]]:
        header, *rows = ([row[0], *row[3:5], row[1]] for row in super().table())
        return [[header[0], "gain", *header[2:]], *rows]

    def __str__(self) -> str:
        """The change comes last, where a long one pushes no number off the screen."""
        table = text_table([[*row[1:], row[0]] for row in self.table()])
        return "\n".join([self.heading, table, self.conclusion]).rstrip()

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"parameter": step.parameter, "params": step.params, "value": step.value}
            | {"gain": step.own_gain, "low": step.own_low, "high": step.own_high}
            for step in self.steps[1:]
        ]


def estimated_changes(
    estimator: Estimator, as_run: Callable[[Params], dict[str, Any]] = dict
) -> EstimatedChanges | None:
    """About the first objective. ``as_run`` gives parameters as the user's program gets them."""
    if not (found := changes_of(estimator)):
        return None
    record, baseline = estimator.record, estimator.baseline
    assert baseline is not None
    usual = as_run(record.reader.store.trials()[baseline].params)
    rows = [Entry(params=usual, value=estimator.of(baseline, 0)[0], label="baseline")]
    rows += [
        Entry(
            parameter=change.parameter,
            params=as_run(change.params),
            value=change.value,
            own_gain=change.gain if abs(change.gain) > _NOISE * (change.high - change.low) else 0.0,
            own_low=change.low,
            own_high=change.high,
            label=f"trial {record.trial_of[estimator.elites[0]]}",
        )
        for change in found
    ]
    return EstimatedChanges(rows=rows, measure=title_of(record.aggregates[0].name))
