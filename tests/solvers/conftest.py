import itertools
import json

import numpy as np
import pytest

from optuna_race._cli import main


def knapsack(seed, n=8):
    """As an LP file, and with its optimum by enumeration."""
    rng = np.random.default_rng(seed)
    values, weights = rng.integers(1, 40, n), rng.integers(5, 60, (2, n))
    limits = weights.sum(axis=1) // 2

    def total(row):
        return " + ".join(f"{a} x{k}" for k, a in enumerate(row))

    rows = "".join(f" c{k}: {total(row)} <= {limits[k]}\n" for k, row in enumerate(weights))
    names = " ".join(f"x{k}" for k in range(n))
    packs = np.array(list(itertools.product((0, 1), repeat=n)))
    optimum = (packs @ values)[(packs @ weights.T <= limits).all(axis=1)].max()
    return f"Maximize\n obj: {total(values)}\nSubject To\n{rows}Binary\n {names}\nEnd\n", optimum


def market_split(n=40, m=5):
    """No solver closes its gap within minutes."""
    rows = ""
    for k, row in enumerate(np.random.default_rng(0).integers(100, size=(m, n))):
        terms = " + ".join(f"{a} x{j}" for j, a in enumerate(row))
        rows += f" c{k}: {terms} + s{k} = {row.sum() // 2}\n"
    slacks, items = [f"s{k}" for k in range(m)], " ".join(f"x{j}" for j in range(n))
    kinds = f"General\n {' '.join(slacks)}\nBinary\n {items}\n"
    return f"Minimize\n obj: {' + '.join(slacks)}\nSubject To\n{rows}{kinds}End\n"


@pytest.fixture
def models(tmp_path, monkeypatch):
    """A folder of 12 knapsacks in the working folder."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "models").mkdir()
    for seed in range(12):
        (folder / f"k{seed:02}.lp").write_text(knapsack(seed)[0])
    return folder


@pytest.fixture
def command(capsys):
    """Gives the result as JSON, or the error."""

    def run(*words):
        status = main(["solver", *map(str, words), "--json"])
        out, error = capsys.readouterr()
        return error if status else json.loads(out)

    return run
