"""Ready-made objectives for tuning CP-SAT, HiGHS and SCIP on your own model files."""

import lazy_loader

# The solver's process imports this package, and needs no Optuna.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
