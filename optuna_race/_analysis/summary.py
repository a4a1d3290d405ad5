"""What a validation or an ablation found: one summary, for the terminal, pages and the study."""

import dataclasses
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from optuna_race._core.runs.table import Run
from optuna_race._core.text import counted, rounded, text_table
from optuna_race._study import stored
from optuna_race._study.held_out import stored_summary

_LINE_WIDTH = 100
_NUMBERS = ("value", "mean", "gain", "low", "high", "own_gain", "own_low", "own_high")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One configuration of a validation or an ablation.

    ``gain`` is how much better ``value`` is than the baseline's, in either direction, and lies
    between ``low`` and ``high``. With several directions, numbers are tuples.
    """

    trial: int | None = None
    """``None`` for the baseline."""
    params: dict[str, Any] = field(default_factory=dict)
    value: Any
    n_failed: int = 0
    runs: list[Run] = field(default_factory=list, repr=False)
    gain: Any = None
    low: Any = None
    high: Any = None
    fails_more: bool = False
    """It failed more often than the baseline, by more than chance explains."""
    constraints: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """In a validation, each one's mean and the two ends of its interval."""
    parameter: str | None = None
    """In an ablation, the one that took the target's value; ``None`` at the start."""
    clear: bool = False
    """In an ablation, this one change makes a difference that chance does not explain."""
    own_gain: Any = None
    """In an ablation, the gain over the step before, between ``own_low`` and ``own_high``."""
    own_low: Any = None
    own_high: Any = None
    mean: Any = None
    """The mean cost, where ``value`` is a rank."""
    candidate: int | None = None
    label: str = ""

    @property
    def better(self) -> bool:
        """Whether the whole interval is above zero, for every direction, with no other fault."""
        return self.verdict == "better"

    @property
    def verdict(self) -> str:
        """``"better"``, ``"worse"``, ``"no clear gain"``, or a fault that outweighs any gain.

        Those are ``"fails more often"`` and ``"breaks a constraint"``.
        """
        if any(low > 0 for _, low, _ in self.constraints.values()):
            return "breaks a constraint"
        if self.fails_more:
            return "fails more often"
        if self.low is not None and np.all(np.greater(self.low, 0)):
            return "better"
        is_worse = self.high is not None and np.all(np.less(self.high, 0))
        return "worse" if is_worse else "no clear gain"


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The defaults stand in for what older formats did not store."""

    KIND: ClassVar[str]
    EACH: ClassVar[str]

    rows: list[Entry]
    confidence: float = 0.95
    against: str = "the baseline"
    """What a sentence calls the configuration that gains are over."""
    measure: str = "value"
    n_instances: int = 0
    n_slots: int = 0
    n_trained: int | None = None
    """How many of the instances the study was tuned on."""
    instance_names: list[str] = field(default_factory=list, repr=False)
    by_instance: list[list[Any]] = field(default_factory=list, repr=False)
    """An instance's name, and there the mean costs of the first row and of the baseline."""
    n_wins: int | None = None
    """On how many of those the first row is better in every direction."""
    n_trials: int | None = None
    winner: int | None = None
    data: str = ""
    """A digest of the instances, if the caller can tell later whether they have changed."""

    def is_stale(self, n_trials: int, winner: int | None) -> bool:
        """Whether the study has gone on since: it has other trials, or another winner."""
        return self.n_trials not in (None, n_trials) or self.winner not in (None, winner)

    @property
    def where(self) -> str:
        """The instances, as the object of "on"."""
        n, n_trained = self.n_instances, self.n_trained
        if n_trained is None:
            return counted(n, "instance") if n else "the given instances"
        if n_trained == 0:
            return counted(n, "held-out instance")
        which = "that" if n_trained == n else f"({n_trained:,} of which"
        return f"{counted(n, 'instance')} {which} the study was trained on{')' * (n_trained < n)}"

    @property
    def heading(self) -> str:
        each = f", with {counted(self.n_slots, 'run')} {self.EACH}" * bool(self.n_slots)
        flattery = "\nA gain there may not hold on new instances." * bool(self.n_trained)
        return f"On {self.where}{each}.{flattery}"

    @property
    def level(self) -> str:
        return f"{100 * self.confidence:g}% interval"

    @property
    def conclusion(self) -> str:
        raise NotImplementedError

    def table(self) -> list[list[str]]:
        """With its header."""
        raise NotImplementedError

    def text(self, number: Any) -> str:
        """Rounded so that a column shows what its narrowest interval tells apart."""
        ends = [pair for e in self.rows for pair in ((e.high, e.low), (e.own_high, e.own_low))]
        margins = [np.subtract(high, low) / 2 for high, low in ends if high != low]
        return "" if number is None else text_of(number, np.fmin.reduce(margins or [0.0]))

    def __str__(self) -> str:
        parts = [
            textwrap.fill(p, _LINE_WIDTH, break_on_hyphens=False)
            for p in self.conclusion.split("\n")
        ]
        return "\n".join([self.heading, text_table(self.table()), "", *parts]).rstrip()

    def record(self) -> dict[str, Any]:
        record = dict(vars(self))
        record["entries"] = [
            vars(entry)
            | {
                n: stored.to_json_numbers(x)
                for n in _NUMBERS
                if (x := getattr(entry, n)) is not None
            }
            | {"constraints": {n: stored.to_json_numbers(x) for n, x in entry.constraints.items()}}
            for entry in record.pop("rows")
        ]
        return record

    @classmethod
    def stored_in(cls, attrs: Mapping[str, Any]) -> Self | None:
        if (record := stored_summary(attrs, cls.KIND)) is None:
            return None
        return cls(rows=list(map(_entry_of, record.pop("entries"))), **record)


def _entry_of(record: dict[str, Any]) -> Entry:
    numbers = {name: one_or_all(record[name]) for name in _NUMBERS if record.get(name)}
    numbers["constraints"] = {n: one_or_all(x) for n, x in record.get("constraints", {}).items()}
    entry = Entry(**record | numbers)
    candidate = entry.candidate or 0
    trial = candidate if entry.trial is None else entry.trial
    runs = enumerate(record.get("runs", []))
    return dataclasses.replace(entry, runs=[stored.run_of(r, trial, candidate, s) for s, r in runs])


def text_of(number: Any, margin: Any) -> str:
    texts = [rounded(x, m) for x, m in np.broadcast(number, margin)]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def gain_cells(gain: Any, low: Any, high: Any) -> list[str]:
    """The gain and its interval."""
    margin = 0.0 if low is None else np.subtract(high, low) / 2
    if low is None or not np.isfinite(margin).all():
        return ["" if gain is None else text_of(gain, 0.0), "" if gain is None else "none"]
    return [text_of(gain, margin), f"{text_of(low, margin)} to {text_of(high, margin)}"]


def one_or_all(values: Iterable[Any]) -> Any:
    """A number in a study with one direction, and a tuple with several."""
    numbers = tuple(float(value) for value in values)
    return numbers[0] if len(numbers) == 1 else numbers
