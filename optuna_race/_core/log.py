"""A child of Optuna's logger, so that `optuna.logging.set_verbosity` governs it."""

import logging

logger = logging.getLogger("optuna.race")
