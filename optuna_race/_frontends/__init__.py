"""The objective, sampler, pruners and loop that users hand to Optuna."""
