"""What `tune` and `solver` share: time the baseline, search, and test the winner against it."""

import argparse
import hashlib
import json
import math
import shlex
import statistics
import sys
import textwrap
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from optuna_race._analysis.change_table import EstimatedChanges, estimated_changes
from optuna_race._analysis.estimates import Estimator
from optuna_race._analysis.record import StudyRecord
from optuna_race._analysis.results import elites, runs
from optuna_race._analysis.validate import validate
from optuna_race._cli import suspects, verdict
from optuna_race._cli.log import resumable, shown_log
from optuna_race._cli.subject import BaselineRun, Json, Subject, Timing
from optuna_race._core.log import logger
from optuna_race._core.runs.table import Run
from optuna_race._frontends.dashboard import show_results
from optuna_race._frontends.optimize import optimize
from optuna_race._frontends.pruners import FriedmanPruner
from optuna_race._frontends.sampler import RaceSampler
from optuna_race._study import stored
from optuna_race._study.files import file_digest, files_beneath, is_ours
from optuna_race._study.journal import open_journal
from optuna_race._study.lock import sole_driver
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import problem_of
from optuna_race._workers.command import waiting_threads

_PROGRESS = "optuna_race:command:{}"
# With neither budget, whichever of these is the smaller.
_USUAL_SECONDS, _USUAL_RUNS = 600, 1000
# With fewer, an interval says nothing about new instances.
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 5, 50
_LIMIT_FACTOR = 5
# Pairs of runs in the closing comparison: what it needs, and what it takes if they are cheap.
_ENOUGH_PAIRS, _MOST_PAIRS = 30, 100
_ENDING_SECONDS = 1.0


def files_in(paths: Sequence[Path], arguments: argparse.Namespace) -> list[Path]:
    """A folder stands for its files. The journal, its locks and its report are no instances."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise FileNotFoundError(f"there is no file or folder {path}.")
        for file in [path / name for name in files_beneath(path)] if path.is_dir() else [path]:
            if not is_ours(file, _journal(arguments)):
                found.setdefault(file.resolve(), file)
    if not found:
        raise ValueError(f"there is no instance in {' '.join(map(str, paths))}.")
    return sorted(found.values())


def drive(subject: Subject, arguments: argparse.Namespace, ranks: Executor | None) -> None:
    journal, out = _journal(arguments), arguments.out
    if out is not None and (out.is_dir() or not out.parent.is_dir()):
        raise ValueError(f"--out {out} must name a file in a folder that exists.")
    if out is not None and out.resolve() in {file.resolve() for file in (journal, *subject.files)}:
        raise ValueError(f"--out {out} is among the command's inputs. Name a file elsewhere.")
    if ranks is not None and arguments.parallel > 1:
        logger.warning("--parallel is ignored, since the ranks make the runs.")
    n_threads = 1 if subject.in_process or ranks else arguments.parallel
    with shown_log(arguments.quiet), waiting_threads(n_threads) as threads, resumable(journal):
        tuning = _Steps(subject, arguments, ranks or threads)
        result, changes = tuning.result()
    own, ending = subject.conclude(result["params"], out)
    tuning.show(verdict.described(result), changes, *subject.for_report(result["params"], out))
    if arguments.json:
        print(json.dumps(result | own, indent=2), flush=True)
        return
    report = shlex.join(["optuna-race", "report", str(journal), "--study", result["study"]])
    remarks = [*map(suspects.described, result["suspects"]), verdict.described(result)]
    parts = [
        f"Made {result['n_runs']} runs. For a report: {report}",
        *(textwrap.fill(remark, 100, break_on_hyphens=False) for remark in remarks),
        str(changes or ""),
        ending,
    ]
    print("\n\n".join(filter(None, parts)), flush=True)


def _journal(arguments: argparse.Namespace) -> Path:
    return arguments.journal or Path(f"{getattr(arguments, 'solver', 'tune')}.journal")


class _Steps:
    """Each step leaves its result in the study, so that the same command goes on from there."""

    def __init__(
        self, subject: Subject, arguments: argparse.Namespace, pool: Executor | None
    ) -> None:
        self._subject, self._arguments, self._pool = subject, arguments, pool
        self._n_workers = int(getattr(pool, "num_workers", arguments.parallel))
        self._max_runs: int | None = arguments.max_runs
        self._seconds: float = math.inf if self._max_runs else arguments.time or _USUAL_SECONDS
        self._study = optuna.create_study(
            storage=open_journal(_journal(arguments)),
            study_name=f"{subject.name}-{_digest(subject, arguments)}",
            sampler=RaceSampler(seed=arguments.seed),
            pruner=FriedmanPruner(),
            load_if_exists=True,
        )
        self._attrs = stored.read_attrs(Store(self._study))
        self._start: float = arguments.start - (self._recall("seconds") or 0)
        order = np.random.default_rng(arguments.seed).permutation(len(subject.instances))
        n_held = min(max(len(order) // 3, _FEWEST_HELD_OUT), _MOST_HELD_OUT)
        n_held *= len(order) >= 2 * _FEWEST_HELD_OUT and subject.baseline is not None
        shuffled = [subject.instances[index] for index in order]
        self._held_out, self._training = shuffled[:n_held], shuffled[n_held:]

    def result(self) -> tuple[Json, EstimatedChanges | None]:
        subject, study = self._subject, self._study
        verb = "Resuming" if self._recall("timing") else "Starting"
        logger.info(f"{verb} the study {study.study_name!r} in {_journal(self._arguments)}.")
        timing = self._timing()
        subject.timed(timing, self._training)
        logger.info(
            f"Tuning on {len(self._training)} instance(s), with {len(self._held_out) or 'none'} "
            f"held out. A run may take {timing.limit:g} s."
        )
        self._search(timing)
        made = subject.reviewed(runs(study), self._training)
        winner = _winner(study, made)
        baseline = None if subject.baseline is None else subject.as_run(subject.baseline)
        params = baseline if winner is None else subject.as_run(winner.params)
        if params is None:
            raise RuntimeError("there is no winner: no elite has only right answers in time.")
        comparison = None
        if winner is not None and baseline not in (None, params):
            comparison = self._comparison(winner, timing)
            params = params if comparison["verdict"] == "better" else baseline
        tried = {stored.candidate_of(t): subject.as_run(t.params) for t in study.trials if t.params}
        assert params is not None
        outcome = "the defaults stand" if params == baseline else "better"
        changes = self._changes(winner) if winner and comparison and params != baseline else None
        return {
            "study": study.study_name,
            "journal": str(_journal(self._arguments).absolute()),
            "n_runs": len(made),
            "time_limit": timing.limit,
            "n_training": len(self._training),
            "n_held_out": len(self._held_out),
            "trial": winner.number if winner and params != baseline else None,
            "params": params,
            "baseline": baseline,
            "changes": dict(x for x in params.items() if x not in (baseline or {}).items()),
            "steps": changes.as_json() if changes else [],
            "verdict": "no baseline" if baseline is None else outcome,
            "comparison": comparison,
            "suspects": suspects.suspects(made, tried),
        }, changes

    def show(self, verdict: str, changes: EstimatedChanges | None, caption: str, text: str) -> None:
        """The report and the dashboard open with what the command has printed."""
        answer = {
            "n_trials": len(self._study.get_trials(deepcopy=False)),
            "verdict": verdict,
            "changes": changes and [changes.heading, changes.table(), changes.conclusion],
            "caption": caption,
            "text": text,
        }
        if answer != self._attrs.get(stored.ANSWER):
            stored.write_attr(Store(self._study), stored.ANSWER, answer)
            show_results(self._study)

    def _changes(self, winner: FrozenTrial) -> EstimatedChanges | None:
        estimator = Estimator(StudyRecord(self._study))
        # A better elite may have given a wrong answer.
        estimator.elites = [stored.candidate_of(winner)]
        return estimated_changes(estimator, self._subject.as_run)

    def _timing(self) -> Timing:
        if (kept := self._recall("timing")) is None:
            given = self._arguments.time_limit
            limit = given or min(self._subject.longest, self._seconds / 20)
            with sole_driver(self._study):
                where = self._workers(limit)
                made = self._subject.baseline_runs(self._training, limit, self._seconds / 10, where)
            if not given and made and all(run.status != "timeout" for run in made):
                slowest = max(run.seconds for run in made)
                limit = min(limit, max(float(f"{_LIMIT_FACTOR * slowest:.2g}"), 1))
            return Timing(limit, made)
        return Timing(kept[0], [BaselineRun(*run) for run in kept[1]])

    def _search(self, timing: Timing) -> None:
        is_free = not (self._arguments.time or self._max_runs) and timing.runs
        if is_free and _USUAL_RUNS * self._run_seconds(timing) < _USUAL_SECONDS / 2:
            self._max_runs, self._seconds = _USUAL_RUNS, math.inf
        budget = self._arguments.time, self._max_runs
        timeout = self._seconds_left() - self._closing_seconds(timing)
        if (done := self._recall("searched")) and (tuple(done) == budget or timeout <= 0):
            return
        objective = self._subject.objective(self._training, timing, "search")
        self._keep("timing", timing)
        self._keep("searched", None)
        optimize(
            self._study,
            objective,
            max_runs=self._max_runs,
            # Even with no time left, the call must close the trials that a kill left open.
            timeout=None if self._max_runs else max(timeout, _ENDING_SECONDS / 2),
            capping=problem_of(objective).cutoff is not None,
            baseline=self._subject.baseline,
            callbacks=[lambda study: self._keep("seconds", time.monotonic() - self._start)],
            show_progress_bar=sys.stderr.isatty() and not self._arguments.quiet,
            **self._workers(timing.limit),
        )
        self._keep("searched", budget)

    def _comparison(self, winner: FrozenTrial, timing: Timing) -> Json:
        if (kept := self._recall("comparison")) and kept["trial"] == winner.number:
            return dict(kept)
        instances = self._held_out or self._training
        n_pairs = max(len(instances), min(_ENOUGH_PAIRS, max(10, (self._max_runs or 0) // 5)))
        if not self._max_runs:
            # A search that has overrun must not leave the verdict without evidence.
            left = max(self._seconds_left(), self._closing_seconds(timing) / 3)
            affordable = left / (2 * self._run_seconds(timing))
            n_pairs = int(min(max(affordable, 2), _MOST_PAIRS))
        instances = instances[:n_pairs]
        logger.info(f"Comparing the winner with the baseline on {len(instances)} instance(s).")
        objective = self._subject.objective(instances, timing, "closing")
        found = validate(
            self._study,
            objective,
            instances,
            baseline=self._subject.baseline,
            trials=[winner],
            n_repeats=n_pairs // len(instances),
            seed=self._arguments.seed,
            **self._workers(timing.limit),
        )
        result = verdict.compared(found, is_time=problem_of(objective).cutoff is not None)
        assert found.baseline is not None
        self._subject.reviewed(found.baseline.runs, instances)
        tested = self._subject.reviewed(found.entries[0].runs, instances)
        trained = self._subject.reviewed(runs(self._study), self._training)
        tested += [run for run in trained if run.candidate == stored.candidate_of(winner)]
        if any(run.status == "rejected" for run in tested):
            result["verdict"] = "gave a wrong answer"
        result |= {"trial": winner.number, "on": "held-out" if self._held_out else "training"}
        # Failures may be an outage's, so the same command tries again.
        if not result["n_failed"] and not result["n_baseline_failed"]:
            self._keep("comparison", result)
            self._keep("seconds", time.monotonic() - self._start)
        return result

    def _run_seconds(self, timing: Timing) -> float:
        """The wall time that one more run like the baseline's adds, with some to spare."""
        return 1.25 * statistics.fmean(run.seconds for run in timing.runs) / self._n_workers + 0.002

    def _closing_seconds(self, timing: Timing) -> float:
        if not timing.runs:
            return 0
        pair = 2 * self._run_seconds(timing)
        wanted = max(_ENOUGH_PAIRS * pair, min(_MOST_PAIRS * pair, self._seconds / 10))
        return min(wanted, self._seconds / 4) + _ENDING_SECONDS

    def _seconds_left(self) -> float:
        return self._seconds - (time.monotonic() - self._start) - _ENDING_SECONDS

    def _workers(self, limit: float) -> Json:
        if self._pool is not None or not self._subject.in_process:
            return {"n_jobs": 1, "executor": self._pool, "run_timeout": None}
        # A run keeps its own limit, so this only ends one that hangs.
        return {"n_jobs": self._n_workers, "executor": None, "run_timeout": 2 * limit + 5}

    def _recall(self, name: str) -> Any:
        return self._attrs.get(_PROGRESS.format(name))

    def _keep(self, name: str, value: Any) -> None:
        stored.write_attr(Store(self._study), _PROGRESS.format(name), value)


def _winner(study: optuna.Study, made: list[Run]) -> FrozenTrial | None:
    """The best elite that has never given a wrong answer."""
    sound = {run.candidate for run in made if run.status == "ok"}
    sound -= {run.candidate for run in made if run.status == "rejected"}
    return next((trial for trial in elites(study) if stored.candidate_of(trial) in sound), None)


def _digest(subject: Subject, arguments: argparse.Namespace) -> str:
    """Part of the study's name, so that a changed job never meets the results of another."""
    job = [subject.identity, subject.baseline, arguments.seed, arguments.time_limit]
    job += [(str(path), file_digest(path)) for path in subject.files]
    return hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:8]
