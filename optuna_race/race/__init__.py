"""The rules of racing, on arrays. Nothing here knows Optuna or touches a file.

Costs are always minimised, and a table of them is slots x candidates x objectives.
"""
