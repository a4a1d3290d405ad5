"""Iterated racing for Optuna: tune a stochastic algorithm over problem instances."""

import lazy_loader

# The names are listed in `__init__.pyi`, and loaded on first use: workers and
# `optuna-race --help` need neither Optuna nor SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
