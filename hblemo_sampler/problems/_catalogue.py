from __future__ import annotations

from collections.abc import Callable

from hblemo_sampler.problems._base import Benchmark
from hblemo_sampler.problems._ds import DS1, DS2, DS3, DS4, DS5
from hblemo_sampler.problems._tp import TP1, TP2, TP3, TP4

_DECEPTIVE: dict[str, Callable[..., Benchmark]] = {"DS1": DS1, "DS2": DS2, "DS3": DS3}
_PLAIN: dict[str, Callable[[], Benchmark]] = {
    "TP1": TP1,
    "TP2": TP2,
    "TP3": TP3,
    "TP4": TP4,
    **_DECEPTIVE,
    "DS4": DS4,
    "DS5": DS5,
}
NAMES = tuple(_PLAIN)


def load(name: str, *, deceptive: bool = False) -> Benchmark:
    """One of `NAMES`, as an objective with `.problem`, `.directions` and `.front(n)`.

    In the deceptive versions of DS1 to DS3 the leader gains from the follower's mistakes.
    """
    if name not in NAMES:
        raise ValueError(f"Unknown problem {name!r}; choose from {', '.join(NAMES)}.")
    if not deceptive:
        return _PLAIN[name]()
    if name not in _DECEPTIVE:
        raise ValueError(f"{name} has no deceptive version; only {', '.join(_DECEPTIVE)} do.")
    return _DECEPTIVE[name](tau=-1.0)
