"""Plain ``study.optimize`` on every rank, with Optuna's own sampler and no database server.

    mpirun -n 4 python mpi_storage.py
    optuna-dashboard storage.log

Rank 0 keeps the journal and the other ranks work. Under plain ``python`` one process does both.
"""

import optuna
from optuna.storages import BaseStorage
from optuna.study import MaxTrialsCallback

from optuna_race import mpi

N_TRIALS = 60


def objective(trial: optuna.Trial) -> float:
    x, y = trial.suggest_float("x", -5, 5), trial.suggest_float("y", -5, 5)
    return (x - 1) ** 2 + (y + 2) ** 2


def main(storage: BaseStorage) -> None:
    # No seed: ranks whose samplers share one would draw the same points.
    study = optuna.create_study(study_name="bowl", storage=storage, load_if_exists=True)
    # n_trials would count per rank. This counts the study's, those of earlier jobs included.
    study.optimize(objective, callbacks=[MaxTrialsCallback(N_TRIALS)])


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    if storage := mpi.run(main, "storage.log"):  # None on all ranks but 0.
        study = optuna.load_study(study_name="bowl", storage=storage)
        print(f"Best of {len(study.trials)} trials: {study.best_params}")
