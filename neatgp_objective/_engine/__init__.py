"""The compiled engine.

Breeding (``forest``, ``variation``, ``species``, ``breeding``) knows only the arities of symbols.
Evaluation (``kernels``, ``evaluator``) knows only symbolic regression. ``loop`` joins the two.
``tape``, ``least_squares`` and ``rounding`` fit the constants of the regressor's formulas.
"""
