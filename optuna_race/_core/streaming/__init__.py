"""Racing under `study.optimize`: each trial runs to its end before the next is judged."""
