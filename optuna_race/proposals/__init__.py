"""Where new candidates come from. Proposals work on unit coordinates and know no Optuna."""
