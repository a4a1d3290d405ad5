from __future__ import annotations

from collections.abc import Callable

from hblemo_sampler.problems._base import Benchmark
from hblemo_sampler.problems._ds import DS1, DS2, DS3, DS4, DS5
from hblemo_sampler.problems._smd import SUITE
from hblemo_sampler.problems._tp import TP1, TP2, TP3, TP4

_DECEPTIVE: dict[str, Callable[..., Benchmark]] = {"DS1": DS1, "DS2": DS2, "DS3": DS3}
_SCALABLE = {problem.__name__: problem for problem in SUITE}
_PLAIN: dict[str, Callable[..., Benchmark]] = {
    "TP1": TP1,
    "TP2": TP2,
    "TP3": TP3,
    "TP4": TP4,
    **_DECEPTIVE,
    "DS4": DS4,
    "DS5": DS5,
    **_SCALABLE,
}
NAMES = tuple(_PLAIN)


def load(
    name: str, *, deceptive: bool = False, n_upper: int | None = None, n_lower: int | None = None
) -> Benchmark:
    """One of `NAMES`, as an objective with `.problem`, `.directions` and `.front(n)`.

    In the deceptive versions of DS1 to DS3 the leader gains from the follower's mistakes.
    SMD1 to SMD12 have `n_upper` and `n_lower` variables, by default 2 and 3.
    """
    if name not in NAMES:
        raise ValueError(f"Unknown problem {name!r}; choose from {', '.join(NAMES)}.")
    given = {"n_upper": n_upper, "n_lower": n_lower}
    sizes = {key: size for key, size in given.items() if size is not None}
    if sizes and name not in _SCALABLE:
        raise ValueError(f"{name} has a fixed size; only the SMD problems take {', '.join(sizes)}.")
    if not deceptive:
        return _PLAIN[name](**sizes)
    if name not in _DECEPTIVE:
        raise ValueError(f"{name} has no deceptive version; only {', '.join(_DECEPTIVE)} do.")
    return _DECEPTIVE[name](tau=-1.0)
