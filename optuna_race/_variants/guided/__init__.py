"""The default variant, which draws from a model of all runs. See docs/guided.md."""
