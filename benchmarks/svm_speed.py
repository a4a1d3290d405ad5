"""CPU time of one solve beside libsvm's, and of a default fit beside a grid search."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from benchmarks import svm_common as common
from hblemo_sampler.svm import BilevelSVC
from hblemo_sampler.svm._smo import solve


def side_by_side(ours: Callable[[], Any], peer: Callable[[], Any], repeats: int) -> list[str]:
    times = [[common.cpu_seconds(ours), common.cpu_seconds(peer)] for _ in range(repeats)]
    our_time, peer_time = np.median(times, axis=0)
    return [f"{our_time:.3g}", f"{peer_time:.3g}", f"{our_time / peer_time:.2f}"]


def single_solves() -> None:
    rows = []
    for n, gamma, C in product((700, 7000), (None, 0.1), (0.1, 1.0, 10.0)):
        X, y = make_classification(n, 10, n_informative=5, flip_y=0.05, random_state=0)
        X, t = scale(X), 2.0 * y - 1
        svc = SVC(C=C, gamma=gamma) if gamma else SVC(C=C, kernel="linear")
        times = side_by_side(
            partial(solve, X, t, C, gamma=gamma), partial(svc.fit, X, t), 11 if n < 1000 else 3
        )
        rows.append([n, "gaussian" if gamma else "linear", f"{C:g}", *times])
    common.print_table(["rows", "kernel", "C", "seconds", "SVC seconds", "ratio"], rows)


def whole_fits(X: Any, y: Any) -> None:
    rows = []
    for kernel, grid in ("linear", {"svc__C": np.logspace(-2, 2, 20)}), ("gaussian", None):
        ours, peer = (
            BilevelSVC(kernel=kernel, random_state=0),
            common.tuned_svc(kernel, 0, grid=grid),
        )
        times = side_by_side(partial(ours.fit, X, y), partial(peer.fit, X, y), 3)
        rows.append([kernel, len(ours.front_), *times])
    common.print_table(["kernel", "front size", "seconds", "grid search seconds", "ratio"], rows)


def main() -> None:
    wisconsin = common.load_sets(common.parser(__doc__).parse_args().uci)["Wisconsin"]
    common.warm_up()
    single_solves()
    whole_fits(*wisconsin)


if __name__ == "__main__":
    main()
