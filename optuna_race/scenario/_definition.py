"""What a scenario's files say."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._files.options import ScenarioOptions
from optuna_race.scenario._runner.protocol import Runner
from optuna_race.scenario._space import ParameterSpace


@dataclass(frozen=True)
class Definition:
    settings: ScenarioOptions
    parameters: ParameterSpace
    runner: Runner
    train: list[Instance]
    test_instances: list[Instance]
    initial: list[dict[str, Any]]
    has_baseline: bool
    capping: bool
    cutoff: float | None
    journal: Path | None
    chosen_aggregate: str | None = None
    exclusive: bool = True
    """Runners often name their scratch files after the configuration."""

    @property
    def baseline(self) -> dict[str, Any] | None:
        return self.parameters._tuned(self.initial[0]) if self.has_baseline else None

    @property
    def test_type(self) -> str:
        return self.settings["testType"] or ("t-test" if self.capping else "F-test")

    @property
    def aggregate(self) -> str:
        by_rank = self.test_type == "F-test" and not self.capping
        return self.chosen_aggregate or ("rank" if by_rank else "mean")
