"""How good a configuration each tuner finds within a budget: `python -m benchmarks.tuning`."""
