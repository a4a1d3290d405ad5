"""The endless list of (instance, seed) pairs that a study's races draw on."""

from typing import NamedTuple

import numpy as np

from optuna_race._core.runs.seeds import Purpose, generator


class Slot(NamedTuple):
    instance: int
    seed: int


class Slots:
    """Pass after pass over the instances, each in a new order and with new seeds.

    Blocks of ``block_size`` neighbours are shuffled as units.
    """

    def __init__(
        self, seed: int, n_instances: int, *, block_size: int = 1, shuffle: bool = True
    ) -> None:
        self._seed = seed
        self._blocks = np.arange(n_instances).reshape(-1, block_size)
        self._shuffle = shuffle
        self._known: dict[int, Slot] = {}

    def __getitem__(self, number: int) -> Slot:
        # Two threads may both add a pass, which comes out the same.
        if number not in self._known:
            self._add_pass(number // self._blocks.size)
        return self._known[number]

    def pin(self, number: int, instance: int, seed: int) -> None:
        """Keep a slot as a stored run met it: NumPy's streams may change between releases."""
        self._known[number] = Slot(instance, seed)

    def _add_pass(self, index: int) -> None:
        rng = generator(self._seed, Purpose.SLOTS, index)
        order = (rng.permutation(self._blocks) if self._shuffle else self._blocks).ravel()
        # Not 0, which some solvers take to mean "seed from the clock".
        seeds = rng.integers(1, 2**31, size=order.size)
        for offset, pair in enumerate(zip(order.tolist(), seeds.tolist(), strict=True)):
            self._known.setdefault(index * order.size + offset, Slot(*pair))


class SlotSupply(NamedTuple):
    """What an objective says about slots. ``wanted`` is the user's ``n_slots``."""

    n_instances: int
    wanted: int | None = None
    deterministic: bool = False
    block_size: int = 1

    @property
    def limit(self) -> int | None:
        """How many slots exist: a deterministic target gains nothing from a second pass."""
        return self.n_instances if self.deterministic else None

    @property
    def race_length(self) -> int:
        """The slots of a paper-style or streaming race, before any budget lowers them."""
        length = self.wanted or min(max(self.n_instances, 10), 50)
        return self.available(-(-length // self.block_size) * self.block_size)

    def available(self, n_slots: int) -> int:
        return min(n_slots, self.limit or n_slots)
