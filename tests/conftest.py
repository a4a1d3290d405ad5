import gc
import logging
import os
import signal
from pathlib import Path

import optuna
import pytest

REFERENCE_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# Hundreds of tests start Python, which would otherwise compile the packages anew each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Tests run side by side, where idle BLAS threads would spin on each other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_collection_finish():
    """The collector would otherwise walk all tests and libraries again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def reference_data():
    """Third-party data that is kept beside the checkout, since it is not ours to ship."""
    if not REFERENCE_DATA.is_dir():
        pytest.skip("the third-party reference data is not beside this checkout")
    return REFERENCE_DATA


@pytest.fixture(autouse=True)
def quiet_optuna():
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    yield
    optuna.logging.set_verbosity(before)


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A shell starts background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def log(caplog):
    """The messages that a user sees at Optuna's default verbosity."""
    optuna.logging.set_verbosity(optuna.logging.INFO)
    logger = logging.getLogger("optuna")
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)
