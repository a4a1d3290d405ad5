"""Lets a study that a release before 0.3 pickled be loaded, alone or inside a fitted `BilevelSVC`.

Such a pickle holds the sampler's search, whose classes have since moved. The search is only a
cache of the trials, so it is read into placeholders, and the sampler then makes a new one.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

_MOVED = {
    "offspring": ["Breeder", "Child", "ReplyModel"],
    "referee": ["Referee"],
    "replies": ["Findings", "ReplySearch"],
    "restarts": ["Restarts"],
    "unaided": ["UnaidedSearch"],
}


class _Placeholder:
    def __new__(cls, *fields: Any) -> _Placeholder:
        return super().__new__(cls)


def register_moved_classes() -> None:
    for name, classes in _MOVED.items():
        module = ModuleType(f"hblemo_sampler._algorithm.{name}")
        vars(module).update(dict.fromkeys(classes, _Placeholder))
        sys.modules[module.__name__] = module
