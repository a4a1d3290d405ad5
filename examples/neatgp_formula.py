"""Find a formula for a table of your own: the period of a pendulum, measured with noise."""

import numpy as np
import pandas as pd

from neatgp_objective import NeatGPRegressor

rng = np.random.default_rng(0)
table = pd.DataFrame(
    {
        "length": rng.uniform(0.1, 3, 300),
        "gravity": rng.uniform(1, 25, 300),
        "mass": rng.uniform(0.1, 5, 300),  # plays no part
    }
)
period = 2 * np.pi * np.sqrt(table["length"] / table["gravity"]) + rng.normal(0, 0.02, 300)

model = NeatGPRegressor(random_state=0).fit(table[:200], period[:200])
print("period =", model.formula_)
print(f"R^2 on new rows: {model.score(table[200:], period[200:]):.6f}")

print("\nnodes  training RMSE  formula")
for entry in model.front_:
    print(f"{entry.size:5}  {entry.train_rmse:13.4f}  {entry.formula}")
