"""Stores a release's studies and interface. What is stored is never rewritten.

From the root of this project, with a checkout of the release in RELEASE:

    python -P tests/compatibility/store.py RELEASE tests/compatibility/stored/format-2

Each study is a journal (`.jsonl.gz`) and what the release read from it (`.json.gz`). Only missing
files are made. `format-1` comes from commit 1ac85ed, and `format-2` from c3ae4ff.
"""

import gzip
import importlib
import inspect
import itertools
import json
import multiprocessing
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

RELEASE, STORED = (Path(argument).resolve() for argument in sys.argv[1:])
sys.path.insert(0, str(RELEASE))
# The release has a `tests` package too, so the product is imported before the path changes.
for package in ("optuna_race", "neatgp_objective", "hblemo_sampler"):
    assert Path(importlib.import_module(package).__file__).is_relative_to(RELEASE)
sys.path.insert(0, str(Path(__file__).parents[2]))

import optuna  # noqa: E402

from tests.compatibility import interface, studies  # noqa: E402


def make(program, folder, killed_at):
    if isinstance(program, studies.Scenario):
        os.environ["KILLED_AT"] = str(killed_at)
        (folder / "printed.json").write_text(json.dumps(program.go(folder, program.budget)))
        return
    count = itertools.count(1)

    def on_call(call):
        if next(count) == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)

    program.go(folder, program.budget, on_call)


def store_study(name, program, killed_at):
    if (STORED / f"{name}.jsonl.gz").exists():
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        context = multiprocessing.get_context("fork")
        child = context.Process(target=make, args=(program, folder, killed_at))
        child.start()
        child.join()
        assert child.exitcode == (-signal.SIGKILL if killed_at else 0), name
        journal = studies.journal_in(folder).read_bytes()
        assert temporary.encode() not in journal, name
        read = studies.read_bilevel if isinstance(program, studies.Bilevel) else studies.read_racing
        record = read(program.open(folder))
        if (folder / "printed.json").exists():
            record["printed"] = json.loads((folder / "printed.json").read_text())
    (STORED / f"{name}.json.gz").write_bytes(gzip.compress(as_text(record).encode(), mtime=0))
    (STORED / f"{name}.jsonl.gz").write_bytes(gzip.compress(journal, mtime=0))


def public_names():
    """Every name that the reference lists, with its value."""
    modules = list(interface.PACKAGES)
    modules += ["hblemo_sampler.svm", "hblemo_sampler.visualization"]
    for module in modules:
        loaded = importlib.import_module(module)
        own = [name for name in vars(loaded) if name in ("EASY", "HARD") or is_own(loaded, name)]
        for name in getattr(loaded, "__all__", own):
            value = getattr(loaded, name)
            if inspect.ismodule(value):
                modules.append(value.__name__)
            yield f"{module}:{name}", value


def is_own(module, name):
    home = getattr(getattr(module, name), "__module__", None)
    return home == module.__name__ and not name.startswith("_")


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith(interface.PACKAGES)


def describe():
    pages = "".join(path.read_text() for path in (RELEASE / "docs").glob("*.md"))
    documented = set(re.findall(r"[.`](\w+)[`(\s.,)\[]", pages)) - set(dir(tuple))
    names, signatures, members = [], {}, {}
    for name, value in public_names():
        names.append(name)
        is_class = inspect.isclass(value)
        if is_class and issubclass(value, Exception):
            continue
        if callable(value) and value.__name__ not in interface.RESULTS:
            signatures[name] = interface.parameters(value)
        if is_class:
            members[name] = [m for m in interface.members(value) if m in documented]
            for member in [*members[name], "__call__"]:
                method = getattr(value, member, None)
                if inspect.isfunction(method) and is_ours(method):
                    signatures[f"{name}.{member}"] = interface.parameters(method)
    fields = {
        name: [m for m in dir(result) if m in documented and not m.startswith("_")]
        for name, result in interface.results().items()
    }
    flags = {
        f"{command}: {flag}": takes
        for command, arguments in interface.commands().items()
        for flag, takes in arguments.items()
    }
    return {
        "names": names,
        "signatures": signatures,
        "members": members,
        "fields": fields,
        "flags": flags,
    }


def as_text(record):
    """JSON with one line for each item of each part."""
    parts = []
    for key, part in record.items():
        if isinstance(part, dict):
            lines, ends = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in part.items()], "{}"
        else:
            lines, ends = map(json.dumps, part), "[]"
        parts.append(f'"{key}": {ends[0]}\n' + ",\n".join(lines) + f"\n{ends[1]}")
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if not (STORED / "interface.json").exists():
        (STORED / "interface.json").write_text(as_text(describe()))
    programs = studies.RACING | studies.SINCE_FORMAT_2 | studies.SCENARIOS | studies.BILEVEL
    for name, program in programs.items():
        store_study(f"{name}-finished", program, None)
        store_study(f"{name}-killed", program, program.killed_at)
