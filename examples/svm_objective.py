"""The thesis's experiment on Iris: an evolved hyperplane beside the exactly solved one."""

import numpy as np
import optuna
from sklearn.model_selection import train_test_split

from hblemo_sampler import HBLEMOSampler, archive
from hblemo_sampler.svm import SVMObjective, datasets

optuna.logging.set_verbosity(optuna.logging.WARNING)

X, y = datasets.load_iris(("versicolor", "virginica"))
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)

for follower in "evolve", "exact":
    objective = SVMObjective(X, y, formulation=4, follower=follower)
    sampler = HBLEMOSampler(
        objective.problem, local_search=False, max_follower_generations=30, seed=0
    )
    study = optuna.create_study(directions=objective.directions, sampler=sampler)
    study.optimize(objective, n_trials=60)

    scores = [objective.classifier(trial).score(X_test, y_test) for trial in archive(study)]
    print(f"{follower}: {len(scores)} in the archive, mean test accuracy {np.mean(scores):.1%}")
