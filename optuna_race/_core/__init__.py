"""The rules of racing. Nothing here knows Optuna, touches a file or starts a thread.

Costs are always minimised, and an array of them is slots x candidates x objectives.
"""
