import logging

import optuna
import pytest


@pytest.fixture
def log(caplog):
    """The messages that a user sees at Optuna's default verbosity."""
    optuna.logging.set_verbosity(optuna.logging.INFO)
    logger = logging.getLogger("optuna")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)
