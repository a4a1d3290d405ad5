"""What people ask after tuning, answered in plain text for the report and the dashboard's note."""

import datetime
from collections.abc import Callable, Iterator

from optuna_race._analysis.estimates import Gain
from optuna_race._core.runs.aggregates import CUSTOM
from optuna_race._core.text import counted, rounded, shown
from optuna_race._study import stored
from optuna_race.visualization._effects import Effect, effect_of, varied
from optuna_race.visualization._sheet import NothingToShow
from optuna_race.visualization._view import View

_MAX_NAMED = 4
_LEAST_SHARE = 0.05
_LATE = 2 / 3


def answers(view: View) -> dict[str, str]:
    """By question. There must be a leader."""
    questions: dict[str, Callable[[View, int], str]] = {
        "Is it better than what I had?": _better,
        "Was it still improving?" if view.finished else "Is it still improving?": _improving,
        "Which parameters matter?": _matters,
        "Which values are good?": _good_values,
    }
    if view.answer:
        del questions["Is it better than what I had?"]
    return _constraints(view) | {
        question: " ".join(
            (f"For {name}: " if len(view.signs) > 1 else "") + answer(view, objective)
            for objective, name in enumerate(view.nouns)
        )
        for question, answer in questions.items()
    }


def has_leader(view: View) -> bool:
    try:
        return bool(view.estimator.elites)
    except NothingToShow:
        return False


def headline(view: View) -> str:
    estimator = view.estimator
    if view.answer:
        return str(view.answer["verdict"])
    if len(view.signs) > 1:
        return f"The study has {counted(len(view.elites), 'elite')}, which are its best trade-offs."
    value, low, high = estimator.of(estimator.elites[0], 0)
    verb = "wins" if view.finished else "leads"
    if any(bound > 0 for bound in view.elites[0].constraints.values()):
        verb = "comes nearest, but no configuration is known to keep the constraints"
    text = f"{view.name(view.elites[0].number).capitalize()} {verb}."
    text += f" Its {view.measure(0)} over all training instances is "
    if low == high:
        return f"{text}exactly {rounded(value)} ({view.better(0)})."
    return f"{text}about {with_interval(value, low, high)}; {view.better(0)}."


def spending(view: View) -> str:
    limits, parts = view.budget, []
    for limit, used, unit in (
        ("max_runs", len(view.runs), "runs"),
        ("n_races", sum(r.kind == "race" and bool(r.elites) for r in view.all_races), "races"),
        ("max_target_time", view.record.table.target_time, "seconds of target time"),
    ):
        if limit in limits:
            parts.append(f"{amount(used)} of {amount(limits[limit])} {unit}")
        elif limit == "max_runs":
            parts.append(counted(len(view.runs), "run"))
    if "timeout" in limits:
        parts.append(f"a time limit of {amount(limits['timeout'])} seconds")
    return ", ".join(parts)


def updated(view: View) -> str:
    """A finished study gives the time of its end, so that showing it again changes nothing."""
    ends = [trial.datetime_complete for trial in view.trials if trial.datetime_complete]
    moment = max(ends) if view.finished else datetime.datetime.now()
    return f"Last updated {moment.astimezone():%Y-%m-%d %H:%M:%S %Z}."


def cautions(view: View) -> Iterator[str]:
    """Where another number or figure seems to disagree with the winner."""
    if any(aggregate.name == CUSTOM for aggregate in view.record.aggregates):
        yield (
            "The study was tuned for an aggregate of your own, which it cannot store. The "
            "estimates here are of the mean, and not of that function."
        )
    if len(view.signs) > 1:
        return
    winner = view.elites[0]
    try:
        optunas = view.study.best_trial
    except ValueError:  # No trial is complete and feasible.
        return
    if stored.candidate_of(optunas) != stored.candidate_of(winner):
        yield (
            f"Optuna's best trial is trial {optunas.number}, which finished earlier or was added "
            "from elsewhere. Its value is from other runs and does not compare."
        )
    elif optunas.number == winner.number and optunas.value != winner.value:
        yield (
            f"Trial {winner.number} measured {shown(winner.value)}. Optuna shows "
            f"{shown(optunas.value)} for it, to put it ahead of an earlier trial's other runs."
        )


def amount(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 or number == int(number) else f"{number:.3g}"


def with_interval(value: float, low: float, high: float, level: float | None = 0.95) -> str:
    own, start, end = (rounded(number, (high - low) / 2) for number in (value, low, high))
    interval = f" ({f'{100 * level:g}% interval ' if level else ''}{start} to {end})"
    return own + interval * (start != end)


def _constraints(view: View) -> dict[str, str]:
    leader, found = view.elites[0], view.constraints_of(view.elite_candidates[0])
    if not found:
        return {}
    # A finished trial has the bounds by which it was chosen.
    bounds = leader.constraints or {name: ends[2] for name, ends in found.items()}
    verdict = "Yes." if max(bounds.values()) <= 0 else "That is not known."
    verdict = "No." if any(low > 0 for _, low, _ in found.values()) else verdict
    means = "; ".join(f"{name} {with_interval(*ends)}" for name, ends in found.items())
    question = f"Does {view.name(leader.number)} keep the constraints?"
    return {question: f"{verdict} Each mean must be at most 0: {means}."}


def _verdict(gain: Gain) -> str:
    return "Yes." if gain.low > 0 else "No, it is worse." if gain.high < 0 else "Not clearly."


def _better(view: View, objective: int) -> str:
    estimator, leader = view.estimator, view.estimator.leaders(objective)[-1][1]
    name, found = view.name_of(leader), view.current_validation
    for entry in found.entries if found and found.baseline else ():
        if found and entry.trial == view.record.trial_of[leader]:
            own, usual, *ends = (
                number[objective] if isinstance(number, tuple) else number
                for number in (entry.value, found.rows[-1].value, entry.gain, entry.low, entry.high)
            )
            verdict = "It fails more often." if entry.fails_more else _verdict(Gain(*ends))
            margin = (ends[2] - ends[1]) / 2
            return (
                f"{verdict} In the validation on {found.where}, {name} scored "
                f"{rounded(own, margin)} and {found.against} {rounded(usual, margin)}: a gain of "
                f"{with_interval(ends[0], ends[1], ends[2], found.confidence)}."
            )
    if estimator.baseline is None:
        if view.record.reader.baseline is not None:
            return "The baseline has no result yet."
        return "That is not known. Give your present setting as the baseline to find out."
    if estimator.baseline == leader:
        return f"No. Nothing has beaten the baseline, which is {name}."
    gain, (usual, low, high) = (
        estimator.gain(leader, estimator.baseline, objective),
        estimator.of(estimator.baseline, objective),
    )
    return (
        f"{_verdict(gain)} On the training instances, {name} gains an estimated "
        f"{with_interval(*gain)} on the baseline's {rounded(usual, (high - low) / 2)}. "
        "A validation would check that on new instances."
    )


def _improving(view: View, objective: int) -> str:
    estimator, spent = view.estimator, view.record.table.n_runs
    leads = estimator.leaders(objective)
    earlier = [leader for n_runs, leader in leads if n_runs <= _LATE * spent]
    if not earlier:
        return "It is too early to say: the first leader has only just emerged."
    if earlier[-1] == leads[-1][1]:
        return "No. The leader is the same as before the last third of the runs."
    gain = estimator.gain(leads[-1][1], earlier[-1], objective)
    text = f"The last third of the runs gained an estimated {with_interval(*gain)}"
    if gain.low > 0:
        return f"Yes. {text}, so a larger budget is likely to help."
    if (before := estimator.gain(earlier[-1], earlier[0], objective).value) > 0:
        text += f", against {rounded(before, (gain.high - gain.low) / 2)} before that"
    return f"Not clearly. {text}."


def _clear_effects(view: View, objective: int) -> list[Effect]:
    try:
        names, shares = varied(view, objective)[:_MAX_NAMED], view.shares[objective]
    except NothingToShow:
        return []
    effects = (effect_of(view, objective, n) for n in names if shares[n] >= _LEAST_SHARE)
    return [effect for effect in effects if effect.curve.good]


def _matters(view: View, objective: int) -> str:
    if not _clear_effects(view, objective):
        return "Over the whole search space, the runs show no clear effect of any parameter."
    shares = view.shares[objective]
    named = [name for name, share in shares.items() if share >= _LEAST_SHARE][:_MAX_NAMED]
    text = ", ".join(f"{name} ({shares[name]:.0%})" for name in named)
    rest = [share for name, share in shares.items() if name not in named]
    others = f" The other {len(rest)} share {sum(rest):.0%}." if len(rest) > 1 else ""
    return f"Most of the variation comes from {text}.{others}"


def _good_values(view: View, objective: int) -> str:
    parts = [f"{e.name} {_good_settings(e)}" for e in _clear_effects(view, objective)]
    if not parts:
        return "No value is clearly better than another."
    return f"Near the best candidate, the {view.nouns[objective]} is best with {'; '.join(parts)}."


def _good_settings(effect: Effect) -> str:
    good = effect.curve.good
    texts = [rounded(s, abs(s) / 10) if isinstance(s, float) else str(s) for s in effect.settings]
    if effect.discrete:
        return "= " + " or ".join(texts[index] for index in good)
    starts = [index for index in good if index - 1 not in good]
    ends = [index for index in good if index + 1 not in good]
    return " or ".join(
        f"near {texts[a]}" if a == b else f"from {texts[a]} to {texts[b]}"
        for a, b in zip(starts, ends, strict=True)
    )
