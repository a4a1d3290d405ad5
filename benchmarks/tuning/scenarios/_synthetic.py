"""What the synthetic targets share."""

import random
from typing import Any


def noise(settings: Any, instance: Any, seed: int) -> random.Random:
    """A run's own generator: as with real solvers, a shared seed does not mean shared luck."""
    return random.Random(repr((settings.item(), instance, seed)))
