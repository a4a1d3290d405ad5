"""Checking the elites against a baseline on instances that the race never saw."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_race._analysis.held_out import Effort, HeldOut, baseline_params, open_held_out
from optuna_race._analysis.results import best_trials
from optuna_race._analysis.summary import Entry, Summary, gain_cells, text_of
from optuna_race._core.checks import check_confidence, check_optional_count
from optuna_race._study import stored
from optuna_race._study.problem import HasProblem, problem_of

_VERDICTS = {
    "better": "is better than",
    "worse": "is worse than",
    "fails more often": "fails more often than",
    "breaks a constraint": "breaks a constraint, so it should not replace",
    "no clear gain": "is not clearly better or worse than",
}


class Validation(Summary):
    """What :func:`validate` found. Print it for a table and a verdict."""

    KIND, EACH = "validation", "each"

    @property
    def entries(self) -> list[Entry]:
        """The elites, in the study's order."""
        return [entry for entry in self.rows if entry.trial is not None]

    @property
    def baseline(self) -> Entry | None:
        return self.rows[-1] if self.rows[-1].trial is None else None

    def verdict_on(self, entry: Entry) -> str:
        is_same = entry.candidate is not None and entry.candidate == self.rows[-1].candidate
        return "is the baseline" if is_same else entry.verdict

    def table(self) -> list[list[str]]:
        has_ranks = self.rows[0].mean is not None
        rows = [["", self.measure, *["mean cost"] * has_ranks, "failed runs"]]
        names = sorted({name for entry in self.rows for name in entry.constraints})
        rows[0] += [cell for name in names for cell in (f"mean {name}", self.level)]
        rows[0] += ["gain", self.level, ""] if self.baseline else []
        for entry in [*filter(None, [self.baseline]), *self.entries]:
            means = [text_of(entry.mean, 0.0)] if has_ranks else []
            rows.append([entry.label, self.text(entry.value), *means, str(entry.n_failed)])
            for name in names:
                rows[-1] += gain_cells(*entry.constraints.get(name, (None, None, None)))
            if self.baseline:
                verdict = "" if entry is self.baseline else self.verdict_on(entry)
                rows[-1] += [*gain_cells(entry.gain, entry.low, entry.high), verdict]
        return rows

    @property
    def conclusion(self) -> str:
        """On the first entry; nothing without a baseline or a constraint."""
        first, sentences = self.rows[0], [self._on_the_gain()]
        for name, (mean, low, high) in first.constraints.items():
            fate = "keeps" if high <= 0 else "breaks" if low > 0 else "may or may not keep"
            text, interval = gain_cells(mean, low, high)
            doubt = "" if interval == "none" else f", with a {self.level} from {interval}"
            who = "It" if any(sentences) else first.label.capitalize()
            sentences.append(f"{who} {fate} the constraint {name!r}: its mean is {text}{doubt}.")
        return " ".join(sentences).strip()

    def _on_the_gain(self) -> str:
        first, baseline = self.rows[0], self.baseline
        if baseline is None:
            return ""
        if self.verdict_on(first) not in _VERDICTS:
            return f"Verdict: {first.label} is {self.against} itself."
        gain, interval = gain_cells(first.gain, first.low, first.high)
        text = f"Verdict: {first.label} {_VERDICTS[first.verdict]} {self.against}."
        text += f" Its gain in {self.measure} is {gain}"
        if first.mean is None and isinstance(baseline.value, float) and baseline.value > 0:
            text += f" ({first.gain / baseline.value:.1%})"
        if interval == "none":
            text += ", and one run gives no interval. Use more instances or repeats."
        else:
            text += f", with a {self.level} from {interval}."
        if self.n_wins is not None and len(self.by_instance) > 1:
            text += f" It is ahead on {self.n_wins:,} of {len(self.by_instance):,} instances."
        if first.n_failed or baseline.n_failed:
            text += f" Of its runs, {first.n_failed:,} failed or timed out, against "
            text += f"{baseline.n_failed:,}; the gain includes their price."
            if baseline.n_failed:
                text += " Crashes that strike all alike have none, unless you set one."
        return text


def validate(
    study: Study,
    objective: HasProblem,
    instances: Iterable[Any],
    *,
    baseline: Mapping[str, Any] | None = None,
    n_repeats: int = 1,
    n_elites: int | None = None,
    trials: Sequence[FrozenTrial] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    n_jobs: int = 1,
    executor: Executor | None = None,
    run_timeout: float | None = None,
) -> Validation:
    """Run the elites and a baseline on held-out instances, with the same new seeds.

    A winner's own value is too good, since it was picked for that value. These runs play no part
    in the choice and are outside the budget. They are stored in the study with their summary,
    and after an outage or a kill the same call goes on from them.

    Args:
        study: Holds the elites.
        objective: Supplies ``suggest``, ``run`` and ``aggregate``.
        instances: The held-out instances.
        baseline: Parameters as in ``study.best_params``, such as the algorithm's defaults. By
            default, those given to :func:`optimize`.
        n_repeats: Seeds for each instance.
        n_elites: Take only the best so many.
        trials: Validate these in place of the elites.
        confidence: The chance that all the intervals together hold their true gains. With five
            instances or more the intervals are about new instances; with fewer, about new seeds.
        seed: Fixes the seeds of the runs.
        n_jobs: As for :func:`optimize`, like ``executor`` and ``run_timeout``.
    """
    check_confidence(confidence)
    check_optional_count("n_elites", n_elites)
    baseline = baseline_params(study, problem_of(objective), baseline)
    chosen = {stored.candidate_of(trial): trial for trial in (trials or best_trials(study))}
    effort = Effort(n_repeats, seed, n_jobs, executor, run_timeout)
    with open_held_out(study, objective, instances, Validation.KIND, effort) as held_out:
        result = compare(held_out, list(chosen.values())[:n_elites], baseline, confidence)
    held_out.finish(result)
    return result


def compare(
    held_out: HeldOut,
    trials: Sequence[FrozenTrial],
    baseline: Mapping[str, Any] | None,
    confidence: float,
) -> Validation:
    candidates = [stored.candidate_of(trial) for trial in trials]
    rows: list[dict[str, Any]] = [
        {"trial": t.number, "params": dict(t.params), "label": f"trial {t.number}"} for t in trials
    ]
    contenders = {c: (row["label"], row["params"]) for c, row in zip(candidates, rows, strict=True)}
    facts: dict[str, Any] = held_out.facts() | {"confidence": confidence}
    if baseline is not None:
        candidates.append(held_out.candidate(baseline))
        contenders = {candidates[-1]: ("the baseline", baseline)} | contenders
    held_out.run(contenders)
    costs = held_out.costs(candidates, None if baseline is None else -1)
    if baseline is not None:
        # Bonferroni: of many elites, one would look better by chance.
        level = 1 - (1 - confidence) / (len(trials) * len(held_out.signs))
        gains = costs.gains([(place, -1) for place in range(len(trials))], level)
        own = baseline_params(held_out.study, held_out.problem, None)
        for place, (row, (gain, low, high)) in enumerate(zip(rows, gains, strict=True)):
            row |= {"gain": gain, "low": low, "high": high}
            row["fails_more"] = costs.fails_more(place, -1, confidence)
            row["label"] += " (the study's baseline)" * (row["params"] == own != baseline)
        label, facts["against"] = held_out.called(baseline)
        rows.append({"params": dict(baseline), "label": label})
        pairs, names = costs.by_instance(0, -1), held_out.names
        facts["by_instance"] = [
            [names[i], *(x * held_out.signs).tolist()] for i, x in pairs.items()
        ]
        facts["n_wins"] = sum(bool((first < usual).all()) for first, usual in pairs.values())
    for place, row in enumerate(rows):
        row["constraints"] = costs.constraints(place, confidence)
    return Validation(rows=costs.entries(rows), **facts)
