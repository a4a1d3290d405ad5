import math

import numpy as np
import optuna
import pytest

import optuna_race
from optuna_race import RaceObjective, estimates
from tests.compatibility import studies
from tests.compatibility.test_stored_studies import unpack


def suggest(trial):
    return trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)


def loss(x, y):
    return 3 * (x - 0.3) ** 2 + (y - 0.7) ** 2


def noise(config, seed):
    return np.random.default_rng([seed, int(config[0] * 1e9)])


def tune(run, instances, *, budget=200, variant="guided", seed=0, directions=None, **options):
    study = optuna.create_study(
        directions=directions or ["minimize"],
        sampler=optuna_race.RaceSampler("guided" if variant == "streaming" else variant, seed=seed),
        pruner=optuna_race.FriedmanPruner(),
    )
    objective = RaceObjective(suggest, run, instances, **options)
    if variant == "streaming":
        study.optimize(objective, n_trials=budget // 8)
    else:
        optuna_race.optimize(study, objective, max_runs=budget, dashboard=False)
    return study


SIZES = np.geomspace(1, 100, 5)


def scaled(config, size, seed):
    return size * (1 + loss(*config)) * math.exp(0.1 * noise(config, seed).normal())


@pytest.mark.parametrize(
    ("variant", "aggregate", "level"),
    [
        ("guided", "mean", SIZES.mean()),
        ("streaming", "mean", SIZES.mean()),
        ("irace", "geometric", 10),
        ("guided", "median", 10),
    ],
)
def test_candidates_of_two_runs_are_valued_over_all_instances(variant, aggregate, level):
    study = tune(scaled, SIZES, variant=variant, aggregate=aggregate, budget=400)
    found = estimates(study)
    counts = np.bincount([run.candidate for run in optuna_race.runs(study)])
    assert {e.candidate: e.n_runs for e in found} == {c: n for c, n in enumerate(counts) if n}
    assert found[0].trial == study.best_trial.number
    assert [e.value for e in found[1:]] == sorted(e.value for e in found[1:])
    assert found[0].low < found[1].high
    assert all(e.low <= e.value <= e.high for e in found)
    truth = np.array(
        [level * (1 + loss(**study.get_trials(deepcopy=False)[e.trial].params)) for e in found]
    )
    assert np.median(np.abs(np.log([e.value for e in found] / truth))) < 0.12
    assert np.mean([e.low < true < e.high for e, true in zip(found, truth, strict=True)]) > 0.7
    assert found[0].high / found[0].low < 2


def test_the_winners_luck_is_taken_off_its_score():
    def run(config, instance, seed):
        return float(noise(config, seed).random() < 0.6)

    found = [tune(run, range(50), seed=seed, directions=["maximize"]) for seed in range(6)]
    winners = [estimates(study)[0] for study in found]
    assert sum(e.low < 0.6 < e.high for e in winners) >= 4
    assert np.median([e.low for e in winners]) > 0.25 and all(e.high <= 1 for e in winners)
    own = [
        np.mean([run.cost for run in optuna_race.runs(study) if run.candidate == winner.candidate])
        for study, winner in zip(found, winners, strict=True)
    ]
    assert np.mean([e.value for e in winners]) < np.mean(own)


@pytest.mark.parametrize(
    ("direction", "sign", "aggregate"), [("minimize", 1, "median"), ("maximize", -1, "mean")]
)
def test_a_deterministic_candidate_that_ran_everything_is_exact(direction, sign, aggregate):
    def run(config, shift, seed):
        return sign * (loss(*config) + shift)

    shifts = [-3, -1, -0.5, 0, 1, 7]
    study = tune(run, shifts, directions=[direction], deterministic=True, aggregate=aggregate)
    found = estimates(study)
    assert {len(shifts), 2} <= {e.n_runs for e in found}
    for e in found:
        config = study.get_trials(deepcopy=False)[e.trial].params.values()
        exact = getattr(np, aggregate)([run(config, shift, 0) for shift in shifts])
        if e.n_runs == len(shifts):
            assert e.low == e.value == e.high == pytest.approx(exact, abs=1e-12)
        else:
            assert e.low < e.high
            assert e.value == pytest.approx(exact, abs=0.3)


def test_failures_cost_more_than_any_finished_run():
    def run(config, instance, seed):
        return math.nan if config[1] < 0.25 or instance == 0 else 1 + loss(*config)

    study = tune(run, range(8))
    values = {
        e.value: study.get_trials(deepcopy=False)[e.trial].params["y"] < 0.25
        for e in estimates(study)
    }
    failing = [value for value, fails in values.items() if fails]
    assert 1 < min(values) < 1.2
    assert min(failing) > 1.5
    assert np.median(failing) > 3


def test_the_interval_allows_for_timeouts_on_instances_that_no_run_has_met():
    def cost(config, instance):
        # Most studies meet timeouts only far from their winner.
        hard = instance % (4 if config[0] > 0.7 else 40) == 0
        return 1000 if hard else 10 + loss(*config)

    def run(config, instance, seed):
        return cost(config, instance) * math.exp(0.1 * noise(config, seed).normal())

    covered = []
    for seed in range(12):
        study = tune(run, range(500), seed=seed)
        winner = estimates(study)[0]
        config = tuple(study.get_trials(deepcopy=False)[winner.trial].params.values())
        truth = np.mean([cost(config, instance) for instance in range(500)])
        # A study without any timeout has no sign of them.
        if any(run.cost > 500 for run in optuna_race.runs(study)):
            covered.append(winner.low < truth < winner.high)
    assert np.mean(covered) > 0.75


def test_ranks_are_among_all_candidates():
    study = tune(scaled, SIZES, aggregate="rank")
    found = estimates(study)
    assert np.mean([e.value for e in found]) == pytest.approx((len(found) + 1) / 2, rel=0.02)
    assert 1 <= found[0].value < len(found) / 2 < 0.8 * len(found) < found[-1].value <= len(found)


def test_each_direction_has_its_estimate():
    def run(config, instance, seed):
        return config[0] + 0.01 * instance, 100 * config[0] - config[1]

    study = tune(run, range(5), directions=["minimize", "maximize"])
    for e in estimates(study):
        x, y = study.get_trials(deepcopy=False)[e.trial].params.values()
        assert e.value[0] == pytest.approx(x + 0.02, abs=0.1)
        assert e.value[1] == pytest.approx(100 * x - y, abs=10)
        assert e.low[1] <= e.value[1] <= e.high[1]


def test_the_mean_is_not_passed_off_as_a_users_function():
    with pytest.warns(UserWarning, match="of the mean cost, and not of that function"):
        estimates(tune(scaled, SIZES, budget=100, aggregate=max))


@pytest.mark.parametrize("cost", [0.0, -1e300])
def test_equal_costs_have_that_value(cost):
    found = estimates(tune(lambda *_: cost, range(3), budget=60))
    assert [(e.low, e.high) for e in found] == [(cost, cost)] * len(found)


def test_studies_without_runs_or_instances():
    study = optuna.create_study()
    assert estimates(study) == []
    study.optimize(lambda trial: loss(*suggest(trial)), n_trials=5)
    assert [e.value for e in estimates(study)] == sorted(trial.value for trial in study.trials)


@pytest.mark.filterwarnings("ignore:This study's `aggregate`")
@pytest.mark.parametrize("name", studies.RACING | studies.SCENARIOS)
def test_the_first_releases_studies_have_estimates(name, tmp_path):
    unpack("format-1", name, "killed", tmp_path)
    storage = optuna_race.open_journal(studies.journal_in(tmp_path))
    found = estimates(optuna.load_study(study_name="s", storage=storage))
    assert found
    assert np.isfinite([(e.low, e.value, e.high) for e in found]).all()
