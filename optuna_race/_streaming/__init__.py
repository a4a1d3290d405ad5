"""The race under ``study.optimize``, where each trial runs to its end before it is judged."""
