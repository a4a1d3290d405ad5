"""Feynman equations as regression problems, from a JSON file.

The file is a list of ``{"name": ..., "formula": ..., "ranges": {variable: [low, high]}}``. Its
formulas are run as Python, so use only a file that you trust.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from neatgp_objective._run import Split

Equation = dict[str, Any]
N_TRAIN, N_TEST = 500, 1000
EXACT = 1e-10  # in 1 - R^2

_NAMES = {
    name: getattr(np, name)
    for name in ("pi", "exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "arcsin", "arccos")
} | {"ln": np.log}


def read_equations(path: Path) -> list[Equation]:
    return list(json.loads(path.read_text(encoding="utf-8")))


def draw(equation: Equation, seed: int, noise: float = 0.0) -> Split:
    """The training target has normal noise of ``noise`` times its standard deviation."""
    rng = np.random.default_rng(seed)
    low, high = np.transpose(list(equation["ranges"].values()))
    X = rng.uniform(low, high, (N_TRAIN + N_TEST, len(low)))
    y = eval(equation["formula"], _NAMES | dict(zip(equation["ranges"], X.T, strict=True)))
    noisy = y[:N_TRAIN] + rng.normal(0, noise * y[:N_TRAIN].std(), N_TRAIN)
    return X[:N_TRAIN], noisy, X[N_TRAIN:], y[N_TRAIN:]
