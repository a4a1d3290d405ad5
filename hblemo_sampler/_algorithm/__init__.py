"""H-BLEMO (Deb and Sinha, 2010) as an ask/tell object on arrays. Nothing here knows Optuna.

`y` is the leader's vector and `x` the follower's, both scaled to the unit box. Everything is
minimised. Equation numbers are those of the paper in Evolutionary Computation 18(3).
"""
