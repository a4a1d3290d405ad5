"""Closing a race every so many finished trials, and drawing each trial's parameters."""

from collections.abc import Container, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np
from optuna import Study

from optuna_race import _format
from optuna_race._failures import logger
from optuna_race._optuna import Picker
from optuna_race._pruners import RacePruner, schedule_of
from optuna_race._space import Key, Space, fixed, picker
from optuna_race._streaming.roles import Role
from optuna_race._streaming.stream import Stream, stream_of
from optuna_race._variants import Settings
from optuna_race.proposals._base import Draw, Round
from optuna_race.proposals._uniform import at_point
from optuna_race.race._history import Point
from optuna_race.race._plan import usual_races
from optuna_race.race._seeds import Purpose, generator

_USUAL_CANDIDATES = 20


def picker_for(study: Study, number: int, settings: Settings, space: Space | None = None) -> Picker:
    """The source of one trial's parameters. A ``space`` lets it avoid repeats and the forbidden."""
    stream = stream_of(study)
    with stream.lock:
        if number not in stream.pickers:
            stream.refresh(study, number)
            stream.pickers[number] = _draw(study, stream, number, settings, space)
        return stream.pickers[number]


def _draw(
    study: Study, stream: Stream, number: int, settings: Settings, space: Space | None
) -> Picker:
    rng = generator(settings.seed, Purpose.TRIAL_DRAWS, number)
    index, record = _current_round(study, stream, settings, space)
    round_ = _round(stream, index, record["elites"], settings, space)
    trial = stream.store.trial(number)
    enqueued = trial is None or "fixed_params" in trial.system_attrs
    role = None if enqueued else _role(study, stream, number, settings, space)
    if role is not None and role.name == "challenger":
        round_ = round_._replace(closing=True)
    draws = settings.variant.proposal.draws(stream.history, round_, record["model"], rng)
    if role is not None and role.name == "scout" and index:
        points = _scouts(stream, round_, record["model"], settings)
        draws = chain([Draw(at_point(points[number % len(points)], rng))], draws)
    # A challenger may be an earlier scout.
    barred = stream.casting.raced if round_.closing else stream.taken
    pick, parent = _pick(stream, barred, draws, None if enqueued else space, rng)
    entry: dict[str, Any] = {"race": index + 1, "parent": parent}
    if role is not None:
        entry["role"] = role._asdict()
    stream.store.set_attr(number, _format.ENTRY, entry)
    stream.store.set_user_attrs(number, {"race": index + 1})
    return pick


def _role(
    study: Study, stream: Stream, number: int, settings: Settings, space: Space | None
) -> Role | None:
    # It takes one of our pruners to stop a scout, and a small space needs no model.
    if not settings.variant.skims or not isinstance(study.pruner, RacePruner):
        return None
    if space is not None and space.whole is not None and len(space.whole) <= _USUAL_CANDIDATES:
        return None
    first_test = schedule_of(study, stream.block_size)[0]
    return stream.casting.role(number, stream.n_finished, first_test, stream.block_size)


def _scouts(stream: Stream, round_: Round, model: Any, settings: Settings) -> list[Point]:
    """A race's scouts are drawn together, which costs little more than drawing one.

    They are stored for other processes, under one key so that the study's attributes stay small.
    """
    race = round_.number + 1
    if stream.scouts is None or stream.scouts["race"] != race:
        stream.scouts = _format.read_attrs(stream.store).get(_format.SCOUTS)
    if stream.scouts is None or stream.scouts["race"] != race:
        rng, axes = generator(settings.seed, Purpose.RACE_DRAWS, race), stream.history.axes
        together = round_._replace(streaming=False)
        draws = settings.variant.proposal.draws(stream.history, together, model, rng)
        points = [
            {name: draw.choose(name, axes[name]) for name in sorted(axes)}
            for draw in islice(draws, round_.n_new)
        ]
        stream.scouts = {"race": race, "points": points}
        _format.write_attr(stream.store, _format.SCOUTS, stream.scouts)
    return list(stream.scouts["points"])


def _pick(
    stream: Stream,
    barred: Container[Key],
    draws: Iterator[Draw],
    space: Space | None,
    rng: np.random.Generator,
) -> tuple[Picker, int | None]:
    if space is None:
        draw = next(draws)
        return picker(draw.choose, stream.ordinals), draw.parent
    # A sampler cannot decline a trial, so a space that is used up repeats itself.
    # First come those that a dead worker may have left unfinished.
    for taken in (barred, stream.finished_keys, ()):
        if found := space.draw_new(draws, taken, rng):
            break
    if found is None:
        raise space.all_forbidden()
    configuration, parent = found
    stream.taken.add(configuration.key)
    return fixed(configuration.params, "the same draw on a scratch trial"), parent


def _round(
    stream: Stream, index: int, elites: list[int], settings: Settings, space: Space | None
) -> Round:
    n_parameters = max(1, len(stream.history.axes))
    return Round(
        number=index,
        elites=elites,
        n_new=settings.n_candidates or _USUAL_CANDIDATES,
        # No end is known, so progress creeps towards 1.
        progress=index / (index + 2 * usual_races(n_parameters)),
        n_parameters=n_parameters,
        realise=space.realise if space else None,
        streaming=True,
    )


def _current_round(
    study: Study, stream: Stream, settings: Settings, space: Space | None
) -> tuple[int, dict[str, Any]]:
    index = stream.n_finished // (settings.n_candidates or _USUAL_CANDIDATES)
    name = settings.variant.name
    if stream.round is not None and (stream.round[0], stream.round[1]["variant"]) == (index, name):
        return stream.round
    attrs = _format.read_attrs(stream.store)
    if attrs.get(_format.SETUP, {}).get("loop") == _format.LOCK_STEP:
        raise ValueError(
            "This study began under `optuna_race.optimize`. Go on with that, or start a new study."
        )
    record = attrs.get(_format.ROUND.format(index + 1))
    # Another process may have opened the round with trials that this one has yet to see finish.
    stream.refresh(study)
    if record is None or record["variant"] != name or not _knows(stream, record["elites"]):
        stored = (attrs.get(_format.ROUND.format(i)) for i in range(index, 0, -1))
        last = next(filter(None, stored), None)
        model = last["model"] if last and last["variant"] == name else None
        record = _open_round(study, stream, index, model, settings, space)
    stream.round = index, record
    return stream.round


def _knows(stream: Stream, candidates: list[int]) -> bool:
    return all(candidate in stream.history.points for candidate in candidates)


def _open_round(
    study: Study, stream: Stream, index: int, model: Any, settings: Settings, space: Space | None
) -> dict[str, Any]:
    elites = stream.elites(study)
    round_ = _round(stream, index, elites, settings, space)
    rng = generator(settings.seed, Purpose.MODEL, index)
    model = settings.variant.proposal.fit(stream.history, round_, model, rng)
    record = {"variant": settings.variant.name, "elites": elites, "model": _format.as_stored(model)}
    _format.write_attr(stream.store, _format.ROUND.format(index + 1), record)
    if index:
        logger.info(f"Race {index}: after {stream.n_finished} trials the elites are {elites}.")
    return record
