import os
import signal
from collections import Counter

from optuna.trial import TrialState

import optuna_race

RACE = """
    import random
    import optuna_race
    from optuna_race import FriedmanPruner, RaceObjective, RaceSampler

    def run(config, instance, seed):
        with open("runs.txt", "a") as log:
            print(rank(), file=log)
        if os.path.exists("stall.json") and os.path.getsize("runs.txt") > 200:
            tell("stalled", os.getpid())
            time.sleep(3600)
        time.sleep(random.random() / 500)
        return (config - 0.3) ** 2 + instance + random.Random(seed + int(1e6 * config)).random() / 9

    objective = RaceObjective(lambda trial: trial.suggest_float("x", 0, 1), run, list(range(10)))

    def racing_study(storage):
        sampler = RaceSampler("gaussian", n_candidates=10, seed=1)
        return shared_study(storage, sampler=sampler, pruner=FriedmanPruner())
"""


def outcome(study):
    trials = [(trial.params, trial.state, trial.value) for trial in study.trials]
    return trials, sorted((r.trial, r.slot, r.seed, r.cost) for r in optuna_race.runs(study))


def ranks_that_ran(job):
    return Counter((job.folder / "runs.txt").read_text().split())


def test_a_killed_and_restarted_lock_step_job_gives_the_trials_of_one_process(job):
    script = f"""{RACE}
    with mpi.executor() as pool:
        study = racing_study(optuna_race.open_journal("study.log" if pool else "alone.log"))
        optuna_race.optimize(study, objective, max_runs=250, executor=pool)
    """
    job.tell("stall")
    os.kill(job.start(script, 3).told("stalled"), signal.SIGKILL)
    assert job.finish() != 0
    assert 90 < len(optuna_race.runs(job.study())) <= 100
    (job.folder / "stall.json").unlink()
    job.start(script, 3).succeed()
    made = ranks_that_ran(job)
    assert set(made) == {"1", "2"}
    # Only the runs under way at the kill, one a worker, are made twice.
    assert made.total() - len(optuna_race.runs(job.study())) <= 2

    job.start(script).succeed()
    assert outcome(job.study()) == outcome(job.study(file="alone.log"))


def test_ranks_share_streaming_races(job):
    script = f"""{RACE}
    mpi.run(lambda storage: racing_study(storage).optimize(objective, n_trials=25), "study.log")
    """
    study = job.start(script, 3).succeed().study()
    assert len({trial.params["x"] for trial in study.trials}) == 50
    assert {trial.state for trial in study.trials} == {TrialState.COMPLETE, TrialState.PRUNED}
    runs = optuna_race.runs(study)
    assert len(runs) == ranks_that_ran(job).total()
    assert set(ranks_that_ran(job)) == {"1", "2"}
    # Every rank walks the same slots.
    assert len({(run.slot, run.instance, run.seed) for run in runs}) == 10
    assert abs(optuna_race.elites(study)[0].params["x"] - 0.3) < 0.2


def test_the_neat_gp_command_gives_the_same_study_under_mpirun(job):
    command = ["-m", "neatgp_objective", "--candidates=3", "--races=1", "--repeats=0", "--jobs=1"]
    # First alone, which also leaves the ranks nothing to compile.
    job.start_python([*command, "--journal=alone.log"]).succeed()
    job.start_python([*command, "--journal=study.log"], 4).succeed()
    assert job.output.count("optuna-dashboard") == 1
    assert outcome(job.study(None)) == outcome(job.study(None, "alone.log"))
