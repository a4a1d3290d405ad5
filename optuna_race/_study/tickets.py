"""The runs that have been asked for. The study keeps them, so any process can take a result."""

from dataclasses import dataclass
from typing import Any, Literal

from optuna_race._core.lockstep.dispatch import Request
from optuna_race._core.lockstep.state import RaceState
from optuna_race._study import stored
from optuna_race._study.writer import StudyWriter

State = Literal["waiting", "out", "closed"]
_PROBE = "probe"


@dataclass
class Ticket:
    request: Request
    n_sent: int = 0
    """Each sending has an id of its own, so that an old failure cannot pass for a new one."""
    state: State = "waiting"
    at: float = 0.0
    """The time at which it went out, or from which it may."""
    began: int | None = None
    """The outage watch's clock when it went out; ``None`` if it was out during an outage."""
    n_failed: int = 0
    n_refused: int = 0
    """Since the last result of any run."""
    n_failed_probes: int = 0


def key_of(request: Request) -> str:
    """There is one probe at a time."""
    return _PROBE if request.probe else f"{request.candidate}.{request.slot}"


class Tickets:
    """Unless told to ``keep`` them, it stores only changes to those that the study has."""

    def __init__(self, writer: StudyWriter, state: RaceState, keep: bool) -> None:
        self.waiting: dict[str, Ticket] = {}
        self.out: dict[str, Ticket] = {}
        self._writer, self._state, self._keep = writer, state, keep
        records = [
            record
            for trial in writer.store.trials()
            if stored.entry_of(trial).get("tag") == writer.tag
            for key, record in trial.system_attrs.items()
            if key.startswith(stored.REQUEST)
        ]
        records += filter(None, [writer.store.study_attrs().get(stored.PROBE)])
        self.kept = {key_of(ticket.request): ticket for ticket in map(_ticket_of, records)}
        for ticket in self.kept.values():
            request = ticket.request
            if not request.probe and state.table.has(request.candidate, request.slot):
                ticket.state = "closed"
            elif ticket.state != "closed" and not self._is_current(request):
                self.move(ticket, "closed")
            elif ticket.state != "closed":
                # Who keeps no tickets makes all the runs, and waits for nobody else's.
                is_taken_over = ticket.state == "out" and not keep
                self.move(ticket, "waiting" if is_taken_over else ticket.state, store=False)

    @property
    def open(self) -> list[Ticket]:
        return [*self.out.values(), *self.waiting.values()]

    @property
    def n_failed_probes(self) -> int:
        return self.kept[_PROBE].n_failed_probes if _PROBE in self.kept else 0

    def _is_current(self, request: Request) -> bool:
        """An outage may have taken back its race, or a change of ``suggest`` its candidate."""
        state = self._state
        is_racing = request.candidate in state.open and request.race < state.next_race
        return (is_racing or request.probe) and request.candidate not in state.excluded

    def add(self, request: Request, n_failed_probes: int) -> Ticket:
        old = self.kept.get(key := key_of(request))
        ticket = Ticket(request, old.n_sent if old else 0, n_failed_probes=n_failed_probes)
        if old or self._keep:
            self.kept[key] = ticket
        self.waiting[key] = ticket
        return ticket

    def move(self, ticket: Ticket, state: State, store: bool = True) -> None:
        request, key = ticket.request, key_of(ticket.request)
        ticket.state = state
        self.waiting.pop(key, None)
        self.out.pop(key, None)
        if state != "closed":
            (self.out if state == "out" else self.waiting)[key] = ticket
        if not (store and key in self.kept):
            return
        record = vars(ticket) | {"request": list(request)}
        if request.probe:  # Its trial may be finished.
            self._writer.set(stored.PROBE, record)
        elif request.candidate in self._state.open:
            trial = self._state.trial_of[request.candidate]
            with self._writer.around_runs():
                self._writer.store.set_attr(trial, f"{stored.REQUEST}{request.slot}", record)

    def id_of(self, ticket: Ticket) -> str:
        return f"{self._writer.tag}-{key_of(ticket.request)}-{ticket.n_sent}"

    def find(self, id: object) -> tuple[Ticket, bool]:
        """With whether that is the id of its latest sending."""
        tag, key, count = parts if len(parts := str(id).split("-")) == 3 else ("", "", "")
        ticket = self.kept.get(key) if tag == self._writer.tag and count.isdecimal() else None
        if ticket is None or not 1 <= int(count) <= ticket.n_sent:
            raise ValueError(
                f"This study has made no request with the id {id!r:.80}. Pass the `id` of one from "
                "its `ask`; `pending()` lists those that are out."
            )
        return ticket, int(count) == ticket.n_sent


def _ticket_of(record: dict[str, Any]) -> Ticket:
    fields: dict[str, Any] = record | {"request": Request(*record["request"])}
    return Ticket(**fields)
