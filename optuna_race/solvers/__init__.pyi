from ._ready import cpsat as cpsat
from ._ready import highs as highs
from ._ready import scip as scip
