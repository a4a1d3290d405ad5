import functools
import json
import math
import random

import optuna
import pytest

import optuna_race
from optuna_race import FriedmanPruner, RaceObjective, RaceSampler


def suggest(trial):
    return {
        "x": trial.suggest_float("x", 0, 1),
        "n": trial.suggest_int("n", 1, 64, log=True),
        "kind": trial.suggest_categorical("kind", ["a", "b", "c"]),
    }


def run(config, instance, seed):
    cost = 10 * (config["x"] - 0.7) ** 2 + 0.1 * math.log2(config.get("n", 8) / 8) ** 2
    return instance * (1 + cost + (config["kind"] != "b") + random.Random(seed).gauss(0, 0.01))


OBJECTIVE = RaceObjective(suggest, run, [1, 2, 3])


def new_study(variant="guided", seed=1, **options):
    sampler = RaceSampler(variant, seed=seed)
    return optuna.create_study(sampler=sampler, pruner=FriedmanPruner(), **options)


def raced(objective=OBJECTIVE, max_runs=60, study=None, **options):
    study = study or new_study()
    optuna_race.optimize(study, objective, max_runs=max_runs, **options)
    return study


def with_values(*pairs, **options):
    study = optuna.create_study(**options)
    for params, value in pairs:
        study.enqueue_trial(params)
        suggest(trial := study.ask())
        study.tell(trial, value)
    return study


def history(study):
    return [t.params for t in study.trials], [r._replace(time=0) for r in optuna_race.runs(study)]


def said(log):
    (line,) = {message for message in log.messages if message.startswith("Warm start")}
    return line


@pytest.fixture(scope="module")
def old():
    return raced(max_runs=200, study=new_study(seed=0, study_name="old"))


@pytest.mark.parametrize("variant", ["guided", "irace", "original", "elitism", "gaussian"])
def test_the_best_are_raced_first_and_only_new_runs_count(old, variant):
    calls = []

    def counted(config, instance, seed):
        calls.append(config)
        return 1000 + run(config, instance, seed)

    before = history(old)
    objective = RaceObjective(suggest, counted, [5, 6, 7, 8])
    study = raced(objective, 100, new_study(variant), warm_start=old)
    assert study.trials[0].params == old.best_params
    assert 50 < len(optuna_race.runs(study)) == len(calls) <= 100
    assert all(trial.params in calls and trial.value > 1000 for trial in study.trials)
    assert history(old) == before


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_a_study_of_another_sampler_gives_its_best(direction):
    sign = 1 if direction == "minimize" else -1

    def objective(trial):
        value = sign * run(suggest(trial), 1, 0)
        trial.report(value, 0)
        if trial.number % 5 == 1:
            raise optuna.TrialPruned
        return math.nan if trial.number % 5 == 2 else value

    plain = optuna.create_study(direction=direction, sampler=optuna.samplers.RandomSampler(0))
    plain.optimize(objective, n_trials=30)
    plain.ask()
    done = sorted(plain.get_trials(states=[1]), key=lambda trial: sign * trial.value)
    study = raced(warm_start=plain)
    assert [t.params for t in study.trials[:5]] == [t.params for t in done[:5]]


def test_a_streaming_study_gives_its_best():
    streamed = new_study()
    streamed.optimize(RaceObjective(suggest, run, [1, 2, 3], n_slots=4), n_trials=25)
    assert raced(warm_start=streamed).trials[0].params == streamed.best_params


def test_studies_take_turns_even_with_the_same_name_or_other_directions(old):
    one = with_values(({"x": 0.1}, 1), ({"x": 0.2}, 2), study_name="same")
    two = with_values(
        ({"x": 0.3}, [1, 9]),
        ({"x": 0.4}, [2, 5]),
        study_name="same",
        directions=["minimize", "maximize"],
    )
    study = raced(warm_start=[one, two, one])
    assert [trial.params["x"] for trial in study.trials[:4]] == [0.1, 0.3, 0.2, 0.4]
    both = RaceObjective(suggest, lambda *job: (run(*job), job[0]["x"]), [1, 2])
    study = raced(both, study=new_study(directions=["minimize"] * 2), warm_start=old)
    assert study.trials[0].params == old.best_params


def test_another_space_gets_the_nearest_values_and_one_line_says_what_is_lost(log):
    def changed(trial):
        return {
            "x": trial.suggest_float("x", 0, 0.5, step=0.1),
            "kind": trial.suggest_categorical("kind", ["d", "c", "b"]),
            "extra": trial.suggest_float("extra", 0, 1),
        }

    earlier = with_values(({"x": 0.9, "kind": "b"}, 1), ({"x": 0.3, "kind": "a"}, 2))
    baseline = {"x": 0.0, "kind": "d", "extra": 0.25}
    study = raced(RaceObjective(changed, run, [1, 2]), warm_start=earlier, baseline=baseline)
    assert [trial.params for trial in study.trials[:3]] == [
        baseline,
        {"x": 0.5, "kind": "b", "extra": 0.25},
        {"x": 0.3, "kind": "d", "extra": 0.25},
    ]
    assert "its 2 best" in said(log)
    assert said(log).endswith(
        "the parameter 'n', x=0.9 (now 0.5), kind=a (now d); new here: 'extra'."
    )


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_parameters_may_change_their_kind_and_choices_be_any_objects():
    def before(trial):
        trial.suggest_categorical("shape", [(1, 2), (3, 4), math.inf])
        trial.suggest_categorical("x", [0.25, "auto"])
        return trial.suggest_int("n", 1, 3 + trial.number)

    def after(trial):
        trial.suggest_categorical("shape", [(0, 0), math.inf, (3, 4)])
        trial.suggest_categorical("n", [None, 2, 1])
        return {"x": trial.suggest_float("x", 0.1, 1, log=True), "kind": "b"}

    earlier = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    earlier.enqueue_trial(best := {"shape": (3, 4), "x": 0.25, "n": 1})
    earlier.optimize(before, n_trials=12)
    study = raced(RaceObjective(after, run, [1, 2]), warm_start=earlier)
    assert study.trials[0].params == best


def test_a_range_that_depends_on_another_parameter_keeps_its_best_values():
    def nested(trial):
        n = trial.suggest_int("n", 1, 64)
        return {"n": n, "x": trial.suggest_float("x", 0, n), "kind": "b"}

    earlier = optuna.create_study()
    earlier.enqueue_trial(best := {"n": 64, "x": 63.9})
    earlier.optimize(lambda trial: -nested(trial)["x"], n_trials=8)
    assert raced(RaceObjective(nested, run, [1]), warm_start=earlier).trials[0].params == best


def test_a_forbidden_best_is_not_run(log):
    def strict(trial):
        if (config := suggest(trial))["kind"] == "b":
            raise optuna_race.Forbidden
        return config

    earlier = with_values(({"kind": "b"}, 1), ({"kind": "c"}, 2))
    study = raced(RaceObjective(strict, run, [1, 2]), warm_start=earlier)
    assert study.trials[0].params == earlier.trials[1].params
    assert "1 of its best (forbidden here)" in said(log)


@pytest.mark.parametrize("again", [False, True], ids=["alone", "the same call"])
def test_a_killed_study_goes_on_as_an_unbroken_one(old, again, tmp_path):
    calls = []

    def interrupted(config, instance, seed):
        calls.append(config)
        if len(calls) in (3, 70):
            raise KeyboardInterrupt
        return run(config, instance, seed)

    def reopened():
        storage = optuna_race.open_journal(tmp_path / "journal")
        return new_study(storage=storage, study_name="new", load_if_exists=True)

    objective = RaceObjective(suggest, interrupted, [1, 2, 3])
    for warm_start in (old, old if again else None):
        with pytest.raises(KeyboardInterrupt):
            raced(objective, 150, reopened(), warm_start=warm_start)
    resumed = raced(objective, 150, reopened(), warm_start=old if again else None)
    assert history(resumed) == history(raced(max_runs=150, warm_start=old))


def wide(trial):
    return [trial.suggest_float(f"x{k}", 0, 1) for k in range(6)]


def miss(xs, optimum=0.25):
    return sum((x - optimum) ** 2 for x in xs)


@functools.cache
def sampled(optimum):
    """Its best trials are far from the optimum, which only a model of all of them finds."""

    def objective(trial):
        return -1000 * miss([trial.suggest_float(f"x{k}", -0.3, 1.3) for k in range(6)], optimum)

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(0))
    study.optimize(objective, n_trials=250)
    return study


def mean_miss(warm_start, max_runs=60):
    objective = RaceObjective(wide, lambda xs, instance, seed: instance * miss(xs), [1, 2])
    studies = [
        raced(objective, max_runs, new_study(seed=s), warm_start=warm_start) for s in range(3)
    ]
    return sum(miss(study.best_params.values()) for study in studies) / 3


def test_old_runs_in_other_ranges_and_units_lead_past_the_old_best():
    nearest = [min(max(x, 0), 1) for x in sampled(0.25).best_params.values()]
    assert mean_miss(sampled(0.25)) < 0.5 * min(miss(nearest), mean_miss(None))


def test_a_misleading_study_does_no_harm_beside_a_good_one():
    assert mean_miss([sampled(0.9), sampled(0.25)]) < 0.5 * mean_miss(None)


def test_a_chain_of_warm_starts_keeps_the_runs_of_the_first(old, log):
    between = raced(max_runs=20, warm_start=old)
    log.clear()
    raced(max_runs=20, warm_start=between)
    n_own, n_old = len(optuna_race.runs(between)), len(optuna_race.runs(old))
    assert f"{n_own} of its runs and {n_old} from its own warm start inform the model" in said(log)


def test_a_long_study_is_kept_in_small_plain_attributes():
    plain = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    plain.optimize(lambda trial: run(suggest(trial), 1, 0), n_trials=1500)
    study = raced(max_runs=20, warm_start=plain)
    assert study.trials[0].params == plain.best_params
    attrs = study._storage.get_study_system_attrs(study._study_id)
    assert sum(len(json.dumps(value, allow_nan=False)) for value in attrs.values()) < 65_535


def test_a_study_with_nothing_to_give_changes_nothing(log):
    unrelated = optuna.create_study()
    unrelated.optimize(lambda trial: trial.suggest_float("other", 0, 1), n_trials=5)
    assert history(raced(warm_start=[optuna.create_study(), unrelated])) == history(raced())
    warnings = " ".join(record.message for record in log.records if record.levelname == "WARNING")
    assert "it has no result" in warnings
    assert "It has 'other'" in warnings


def test_a_wrong_warm_start_is_refused_before_anything_is_stored(tmp_path):
    def opened():
        storage = optuna_race.open_journal(tmp_path / "journal")
        return new_study(storage=storage, study_name="only", load_if_exists=True)

    study = opened()
    for wrong in ("old.log", [{"x": 0.5}], tmp_path):
        with pytest.raises(TypeError, match="load_study"):
            raced(study=study, warm_start=wrong)
    for same in (study, opened()):
        with pytest.raises(ValueError, match="its own `warm_start`"):
            raced(study=study, warm_start=same)
    assert not study._storage.get_study_system_attrs(study._study_id)


def more_choices(trial):
    return {
        "x": trial.suggest_float("x", 0, 1),
        "n": trial.suggest_int("n", 1, 64, log=True),
        "kind": trial.suggest_categorical("kind", ["a", "b", "c", "d"]),
    }


@pytest.mark.parametrize(
    "changed",
    [RaceObjective(suggest, run, [1, 2, 3, 4]), RaceObjective(more_choices, run, [1, 2, 3])],
    ids=["an instance", "a choice"],
)
def test_the_refusal_to_add_to_a_study_names_the_way_that_works(changed):
    finished = raced()
    with pytest.raises(ValueError, match="`warm_start`"):
        raced(changed, 100, finished)
    assert raced(changed, warm_start=finished).trials[0].params == finished.best_params


@pytest.mark.parametrize("max_runs", [1, 3, 12])
def test_any_budget_and_a_single_old_trial_give_a_winner_that_ran_here(old, max_runs):
    study = raced(max_runs=max_runs, warm_start=[with_values(({}, -99)), old])
    ran = {run.trial for run in optuna_race.runs(study)}
    assert study.best_trial.number in ran
    assert study.best_value > 0


def test_capped_and_failed_runs_are_taken_over_into_a_database(tmp_path):
    def timed(config, instance, seed, *, context):
        return math.nan if config["x"] < 0.15 else min(run(config, instance, seed), context.bound)

    objective = RaceObjective(suggest, timed, [1, 2, 3], cutoff=12, penalty=10)
    earlier = raced(objective, 120, capping=optuna_race.Capping(slack=1))
    assert {"capped", "failed"} <= {run.status for run in optuna_race.runs(earlier)}
    study = new_study(storage=f"sqlite:///{tmp_path}/new.db")
    raced(objective, 50, study, capping=True, warm_start=earlier)
    assert earlier.best_params in [trial.params for trial in study.trials[:8]]
