"""Drawing streaming trials, in races of so many finished trials each."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from optuna_race._core.draws import Configuration, Draw, SearchSpace
from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, usual_races
from optuna_race._core.log import logger
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.table import Point
from optuna_race._core.statistics.ranks import Floats, Mask
from optuna_race._core.streaming.stream import Stream
from optuna_race._core.variant import DrawSource, Role, Round, SamplerSettings

_USUAL_CANDIDATES = 20


class RaceStore(Protocol):
    """Shares a race with the other processes of its study."""

    def races(self, last: int) -> Iterator[RaceRecord]:
        """From the number ``last`` down."""

    def begin_race(self, race: RaceRecord) -> None: ...

    def points(self, race: int) -> list[Point] | None: ...

    def write_points(self, race: int, points: list[Point]) -> None: ...


class TrialDraw(NamedTuple):
    """With a space to try it on, a draw has become a configuration."""

    source: Configuration | Draw
    race: int
    parent: int | None
    role: Role | None


class Schedule(NamedTuple):
    """The pruner's tests, where it is one that can stop a trial for its role."""

    first_test: int
    block_size: int


class Rounds:
    def __init__(
        self,
        stream: Stream,
        settings: SamplerSettings,
        store: RaceStore,
        refresh: Callable[[], None],
    ) -> None:
        self.settings = settings
        self.race = 0
        self._stream = stream
        self._store = store
        self._refresh = refresh
        self._size = settings.n_candidates or _USUAL_CANDIDATES
        self._record: RaceRecord
        self._points: list[Point] | None = None
        self._repeated: int | None = None

    def draw(
        self,
        number: int,
        space: SearchSpace | None,
        survivors: Callable[[Floats], Mask],
        schedule: Schedule | None,
        given: Sequence[Configuration] = (),
    ) -> TrialDraw:
        """A ``space`` lets it avoid repeats and the forbidden, and race the ``given`` first."""
        stream, rng = self._stream, generator(self.settings.seed, Purpose.TRIAL_DRAWS, number)
        self._keep_up(space, survivors)
        if space is not None and stream.overshadowed and stream.best != self._repeated:
            # Its runs are known, and its new trial gets the value that puts it first.
            self._repeated = stream.best
            assert stream.best is not None
            return TrialDraw(stream.configurations[stream.best], self.race, None, None)
        for configuration in given:
            if configuration.key not in stream.taken:
                stream.taken.add(configuration.key)
                return TrialDraw(configuration, self.race, None, None)
        round_, role = self._round(self._record.plan, space), None
        whole = None if space is None else space.untried(())
        # A small space needs no model.
        if schedule is not None and (whole is None or len(whole) > _USUAL_CANDIDATES):
            role = stream.rules.role(number, stream.n_finished, *schedule)
        source = DrawSource(partial(self._draws, rng=rng), self._shared_points, rng)
        draws, barred = stream.rules.draws(role, number, round_, source)
        if space is None:
            draw = next(draws)
            return TrialDraw(draw, self.race, draw.parent, role)
        # A sampler cannot decline a trial, so a space that is used up repeats itself.
        # First come those that a dead worker may have left unfinished.
        for taken in (stream.taken if barred is None else barred, stream.raced, ()):
            if found := space.draw_new(draws, taken, rng):
                stream.taken.add(found[0].key)
                return TrialDraw(found[0], self.race, found[1], role)
        raise space.all_forbidden()

    def _draws(self, round_: Round, rng: np.random.Generator) -> Iterator[Draw]:
        return self.settings.variant.draws(self._stream.table, round_, self._record.model, rng)

    def _shared_points(self, round_: Round) -> list[Point]:
        self._points = self._points or self._store.points(self.race)
        if self._points is None:
            axes = self._stream.table.axes
            rng = generator(self.settings.seed, Purpose.RACE_DRAWS, self.race)
            self._points = [
                {name: draw.choose(name, axes[name]) for name in sorted(axes)}
                for draw in islice(self._draws(round_._replace(one_by_one=False), rng), self._size)
            ]
            self._store.write_points(self.race, self._points)
        return self._points

    @property
    def _n_parameters(self) -> int:
        return max(1, len(self._stream.table.axes))

    def _round(self, plan: RacePlan, space: SearchSpace | None) -> Round:
        return Round.of(plan, self.race - 1, self._n_parameters, space)._replace(one_by_one=True)

    def _keep_up(self, space: SearchSpace | None, survivors: Callable[[Floats], Mask]) -> None:
        stream, (variant, _, seed) = self._stream, self.settings
        if (n_done := stream.n_finished // self._size) + 1 == self.race:
            return
        self.race, self._points = n_done + 1, None
        latest = islice(self._store.races(self.race), 2)
        stored = {race.number: race for race in latest if race.variant == variant.name}
        # Another process may have opened the race with trials that this one has yet to see finish.
        self._refresh()
        own = stored.pop(self.race, None)
        if own is not None and all(c in stream.table.points for c in own.plan.carried):
            self._record = own
            return
        stream.table.leaders = elites = stream.elites(survivors)
        # No end is known, so progress creeps towards 1.
        progress = n_done / (n_done + 2 * usual_races(self._n_parameters))
        plan = RacePlan(self._size, [], 0, 0, first_test=None, carried=elites, progress=progress)
        model = next((race.model for race in stored.values()), None)
        rng = generator(seed, Purpose.MODEL, n_done)
        model = variant.fit(stream.table, self._round(plan, space), model, rng)
        self._record = RaceRecord(self.race, plan, [], model, n_done, variant.name)
        self._store.begin_race(self._record)
        if n_done:
            logger.info(f"Race {n_done}: after {stream.n_finished} trials the elites are {elites}.")
