"""The regressor's search: runs of neat-GP, whose best trees are refined with fitted constants.

``restarts`` is the outer loop and ``refinement`` the inner one. Both work on the sums of products
of ``expression``, which ``trees`` translates to and from the engine's trees.
"""
