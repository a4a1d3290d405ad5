import pytest
from optuna.testing import pytest_samplers

from optuna_race import RaceSampler
from optuna_race._variants import VARIANTS


class TestRaceSampler(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture(params=[name for name in VARIANTS if name != "elitism"])
    def sampler(self, request):
        # Races of two, so that the suite's short studies get past the first one.
        return lambda: RaceSampler(request.param, n_candidates=2, seed=0)
