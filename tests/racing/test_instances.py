"""Other instances are noticed whatever their type, and the same ones are never refused."""

import array
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import ipaddress
import json
import os
import random
import re
import subprocess
import sys
import threading
import types
import uuid
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from scipy import sparse

import optuna_race
from optuna_race._study.fingerprint import Identities

Colour = enum.Enum("Colour", "RED GREEN BLUE")


class Private:
    def __init__(self, size):
        self._size, self._cache, self._calls = size, None, 0
        self._lock, self._rng = threading.Lock(), random.Random()

    @functools.cached_property
    def table(self):
        return [self._size]

    def use(self):
        self._cache, self._calls = self.table, self._calls + 1
        self._late = self._rng.random()


class Base:
    __slots__ = ("__size", "_cache")

    def __init__(self, size):
        self.__size, self._cache = size, {}

    def use(self):
        self._cache[1] = 2


class Slotted(Base):
    __slots__ = ()


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    due: datetime.date


class Node:
    def __init__(self, label):
        self.label, self.neighbours = label, set()


def clique(n):
    nodes = [Node(label) for label in ("a", "b", "c", "d", n)]
    for node in nodes:
        node.neighbours.update(nodes)
    return nodes[0]


VALUES = {
    "date": lambda n: datetime.date(2024, 1, n),
    "zone": lambda n: datetime.time(1, tzinfo=datetime.timezone(datetime.timedelta(hours=n))),
    "duration": lambda n: datetime.timedelta(n),
    "timestamp": lambda n: pd.Timestamp(2024, 1, n),
    "period": lambda n: pd.Period(f"2024-0{n}"),
    "interval": lambda n: pd.Interval(0, n),
    "numpy duration": lambda n: np.timedelta64(1, "hD"[n - 1]),
    "decimal": lambda n: decimal.Decimal(n),
    "long list of decimals": lambda n: [decimal.Decimal(f"1.{n:025}")] * 20,
    "long list of integers": lambda n: [2**60 + n] * 20,
    "fraction": lambda n: fractions.Fraction(n, 3),
    "complex": lambda n: complex(0, n),
    "text or number": lambda n: [(1, "1")[n - 1]],
    "enum": lambda n: [Colour(n)],
    "uuid": lambda n: uuid.UUID(int=n),
    "address": lambda n: ipaddress.ip_address(n),
    "pattern": lambda n: re.compile("a" * n),
    "path": lambda n: {"file": Path(f"{n}.cnf")},
    "bytearray": lambda n: bytearray([n]),
    "array": lambda n: array.array("i", [n]),
    "deque": lambda n: collections.deque([n]),
    "range": range,
    "set": lambda n: {"a", "b", "c", n},
    "dtype": lambda n: np.zeros(3, ("i8", "f8")[n - 1]),
    "mask": lambda n: np.ma.array([1, 2], mask=[n == 1, False]),
    "records": lambda n: np.array([(1, n)], np.dtype("i1, f8", align=True)),
    "sparse": lambda n: sparse.csr_array(np.eye(3, k=n)),
    "cells": lambda n: pd.DataFrame({"a": ["x"], "b": [pd.Timestamp(2024, 1, n)]}),
    "columns": lambda n: pd.DataFrame({f"c{n}": [1.0]}),
    "index": lambda n: pd.Series([1.0], index=pd.date_range(f"2024-01-0{n}", periods=1)),
    "deep": lambda n: functools.reduce(lambda inner, _: [inner], range(12), n),
    "partial": lambda n: functools.partial(max, n),
}
OBJECTS = {
    "private": Private,
    "slots": Slotted,
    "dataclass": lambda n: Order(datetime.date(2024, 1, n)),
    "namespace": lambda n: types.SimpleNamespace(size=n),
    "closure": lambda n: lambda: n,
    "method": lambda n: Private(n).use,
    "cycle": clique,
}
KINDS = VALUES | OBJECTS


def identities(instance, named=False):
    return Identities([instance], ["one"], named)


def tune(study, instances, max_runs, **options):
    def run(x, instance, seed):
        getattr(instance, "use", list)()
        return x

    objective = optuna_race.RaceObjective(
        lambda trial: trial.suggest_float("x", 0, 1), run, instances, **options
    )
    optuna_race.optimize(study, objective, max_runs=max_runs)


@pytest.fixture
def study():
    sampler = optuna_race.RaceSampler(seed=0)
    return optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())


@pytest.mark.parametrize("kind", KINDS)
def test_another_instance_is_noticed_and_an_equal_one_is_not(kind):
    make, stored = KINDS[kind], identities(KINDS[kind](1))
    assert not list(identities(make(1)).differences(stored))
    assert list(identities(make(2)).differences(stored))
    by_name = list(identities(make(2), True).differences(identities(make(1), True)))
    assert bool(by_name) == (kind in VALUES)


def test_another_process_knows_the_same_instances():
    code = f"import json, {__name__} as t\n"
    code += "print(json.dumps({kind: t.identities(make(1)) for kind, make in t.KINDS.items()}))"
    env, root = os.environ | {"PYTHONHASHSEED": "7"}, Path(__file__).parents[2]
    there = subprocess.check_output([sys.executable, "-c", code], env=env, cwd=root)
    assert json.loads(there) == {kind: identities(make(1)) for kind, make in KINDS.items()}


@pytest.mark.parametrize("make", [Private, Slotted])
def test_caches_that_the_runs_fill_do_not_make_other_instances(study, make):
    instances = [make(1), make(2)]
    tune(study, instances, 8)
    tune(study, instances, 12)
    tune(study, [make(1), make(2)], 16)
    with pytest.raises(ValueError, match=r"number 1 .* have changed.*warm_start"):
        tune(study, [make(1), make(3)], 20)


def test_a_private_attribute_that_is_set_anew_is_noticed():
    stored = identities(instance := Private(1))
    instance._size = 2
    assert list(identities(instance).differences(stored))


@pytest.mark.parametrize("form", [str, Path, lambda path: (path, path.with_suffix(".out"))])
def test_a_file_with_other_contents_is_another_instance(form, tmp_path):
    path = tmp_path / "a.cnf"
    path.write_text("p cnf 1 1")
    stored = identities(form(path))
    path.write_text("p cnf 1 1")
    path.with_suffix(".out").write_text("solved")
    assert not list(identities(form(path)).differences(stored))
    path.write_text("p cnf 2 2")
    assert list(identities(form(path)).differences(stored))


def test_a_change_deep_within_a_large_file_is_noticed(tmp_path):
    path, filler = tmp_path / "large.mps", bytes(5_000_000)
    path.write_bytes(filler + b"1" + filler)
    stored = identities(path)
    path.write_bytes(filler + b"2" + filler)
    assert list(identities(path).differences(stored))
