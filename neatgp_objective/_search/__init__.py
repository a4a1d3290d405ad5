"""The regressor's search: runs of neat-GP on formulas whose constants are fitted.

``restarts`` plans the runs, ``evolution`` makes one, and ``noise`` and ``front`` judge what they
find. All work on the sums of products of ``expression``, which ``trees`` translates to and from
the engine's trees.
"""
