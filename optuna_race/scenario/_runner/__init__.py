"""Calling a scenario's target runner and reading its answer."""
