"""One reading of a study of either loop, for everything that explains its result."""

from collections import Counter
from functools import cached_property
from itertools import accumulate

from optuna import Study

from optuna_race._analysis.results import elites_of
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import RunTable
from optuna_race._core.streaming.stream import VALUE_SLOT, Stream
from optuna_race._model.model import Model, can_model
from optuna_race._study import stored
from optuna_race._study.reader import StudyReader
from optuna_race._study.warm_start import earlier_studies

_MAX_WANTED = 60


class StudyRecord:
    def __init__(self, study: Study) -> None:
        self.reader = reader = StudyReader(study)
        self.source = reader.state()
        self.table: RunTable = self.source.table
        self.aggregates = reader.aggregates
        self.elites = elites_of(reader, self.source)
        self.options = reader.setup.get("options", {})
        only_values = set(self.table.by_slot) == {VALUE_SLOT}
        self.deterministic: bool = self.options.get("deterministic", only_values)
        self.baseline = None if reader.baseline is None else self.source.raced.get(reader.baseline)
        """The candidate, if it has been raced."""

    @cached_property
    def evidence(self) -> Evidence:
        terms, trials = self.reader.terms, self.reader.store.trials()
        evidence = Evidence.of(self.table, terms._replace(deterministic=self.deterministic))
        evidence.baseline = self.baseline
        evidence.origin = {} if self.baseline is None else self.table.points[self.baseline]
        today = {name: d for c in self.table.points for name, d in trials[c].distributions.items()}
        evidence.earlier = earlier_studies(stored.extracts_of(self.reader.attrs), today)
        return evidence

    @cached_property
    def model(self) -> Model | None:
        """The one that chose the winner, if one did. ``None`` until a run has a cost."""
        leaders = list(dict.fromkeys(c for _, own in self.standings for c in own[:1]))
        wanted = [
            *self.standings[-1][1][:_MAX_WANTED],
            *leaders[:: len(leaders) // _MAX_WANTED + 1],
        ]
        races = self.source.races if isinstance(self.source, RaceState) else []
        guided = races and "kernels" in (races[-1].model or ())
        settings = races[-1].model if guided else None
        return Model(self.evidence, settings, wanted) if can_model(self.evidence) else None

    @cached_property
    def standings(self) -> list[tuple[int, list[int]]]:
        """Over time: the runs spent, and the candidates in the lead, best first."""
        if isinstance(self.source, RaceState):
            made = Counter(run.race for run in self.table)
            spent = accumulate(made[race.number] for race in self.source.races)
            past = [(n, list(r.elites)) for n, r in zip(spent, self.source.races, strict=True)]
            past = past if self.source.open_races else past[:-1]
        else:
            past = self._records(self.source)
        return [*past, (self.table.n_runs, [stored.candidate_of(trial) for trial in self.elites])]

    def _records(self, stream: Stream) -> list[tuple[int, list[int]]]:
        """Whenever a trial has the best value so far on an objective, the holders of each."""
        made = Counter(run.trial for run in self.table)
        spent = list(accumulate(made[n] for n in range(max(self.trial_of.values(), default=0) + 1)))
        done, found = stream.completed, []
        holders: list[int] = []
        for candidate in sorted(done, key=lambda c: done[c].trial):
            new = [
                candidate if done[candidate].values[o] < done[holder].values[o] else holder
                for o, holder in enumerate(holders or [candidate] * self.table.n_objectives)
            ]
            if new != holders:
                found.append((spent[done[candidate].trial], holders := new))
        return found

    @cached_property
    def trial_of(self) -> dict[int, int]:
        """The trial that stands for each candidate: its latest, or the one among the elites."""
        if isinstance(self.source, RaceState):
            return self.source.trial_of
        latest = {
            c: max((run.trial for run in own.values()), default=c)
            for c, own in self.table.runs.items()
        }
        return latest | {c: done.trial for c, done in self.source.completed.items()}
