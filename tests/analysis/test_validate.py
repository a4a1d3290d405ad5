"""What `validate` says, and what an outage or a kill does to it."""

import math
import random

import optuna
import pytest
from scipy import stats

import optuna_race
from optuna_race import RaceObjective, Result, validate
from optuna_race._analysis.ablation import Ablation
from optuna_race._analysis.validate import Validation
from optuna_race._study.optuna_internals import Store
from optuna_race._study.stored import read_attrs

UNSEEN = range(100, 112)


def cost(x, instance, seed):
    return 1 + x + random.Random(f"{x} {instance} {seed}").random() / 10


def objective(run=cost, instances=range(6), **options):
    return RaceObjective(lambda t: t.suggest_float("x", 0, 1), run, instances, **options)


def tuned(storage=None, **options):
    sampler = optuna_race.RaceSampler("gaussian", n_candidates=4, seed=0)
    study = optuna.create_study(sampler=sampler, pruner=optuna_race.TTestPruner(), storage=storage)
    optuna_race.optimize(
        study, objective(**options), n_races=1, baseline={"x": 1.0}, dashboard=False
    )
    return study


class Target:
    """Its calls `first` to `last` go wrong."""

    def __init__(self, first=0, last=-1, wrong=ConnectionError):
        self.calls, self.first, self.last, self.wrong = 0, first, last, wrong

    def __call__(self, x, instance, seed):
        self.calls += 1
        if not self.first <= self.calls <= self.last:
            return cost(x, instance, seed)
        if isinstance(self.wrong, type):
            raise self.wrong
        return self.wrong


def check(study, run, **options):
    return str(validate(study, objective(run, **options), UNSEEN, n_elites=1))


WRONG = [
    (ConnectionError, None),
    (math.inf, None),
    (math.nan, None),
    (Result(9, status="timeout"), 9),
]


@pytest.mark.parametrize(("wrong", "cutoff"), WRONG)
@pytest.mark.parametrize("first", [1, 10, 23, 24])
def test_an_outage_that_lasts_decides_nothing_and_loses_nothing(first, wrong, cutoff):
    study = tuned(cutoff=cutoff)
    unbroken = check(study, cost, cutoff=cutoff)
    if first > 1 or cutoff is None:
        with pytest.raises((ConnectionError, RuntimeError)):
            check(study, Target(first, math.inf, wrong), cutoff=cutoff)
        assert str(Validation.stored_in(read_attrs(Store(study)))) == unbroken
    assert check(study, target := Target(), cutoff=cutoff) == unbroken
    assert target.calls == 24 - (first - 1)


@pytest.mark.parametrize(("wrong", "cutoff"), WRONG)
@pytest.mark.parametrize(("first", "last"), [(1, 5), (8, 9), (8, 20), (24, 24)])
def test_an_outage_that_passes_leaves_no_trace(first, last, wrong, cutoff):
    study = tuned(cutoff=cutoff)
    unbroken = check(study, cost, cutoff=cutoff)
    assert check(study, Target(first, last, wrong), cutoff=cutoff) == unbroken


@pytest.mark.parametrize("call", [validate, optuna_race.ablation])
def test_a_kill_loses_no_run_and_a_finished_call_starts_anew(call, tmp_path):
    journal, left = tmp_path / "journal", tmp_path / "left"
    study, target = tuned(optuna_race.open_journal(journal)), Target()

    def run(*arguments):
        if target.calls == 15:
            left.write_bytes(journal.read_bytes())
        return target(*arguments)

    unbroken = call(study, objective(run), UNSEEN)
    resumed = optuna.load_study(study_name=None, storage=optuna_race.open_journal(left))
    for n_calls in (target.calls - 15, target.calls):
        assert str(call(resumed, objective(again := Target()), UNSEEN)) == str(unbroken)
        assert again.calls == n_calls
    kind = Validation if call is validate else Ablation
    assert kind.stored_in(read_attrs(Store(study))).rows[0].value == unbroken.rows[0].value


@pytest.mark.parametrize(("spared", "verdict"), [(None, "better"), (1, "no clear gain")])
def test_a_flaky_failure_hides_no_gain_if_the_baseline_has_one_too(spared, verdict):
    def run(x, instance, seed):
        if x != spared and instance == (103 if x == 1 else 107):
            raise ConnectionError
        return (instance - 90) * (2.5 if x == 1 else 1)

    (entry,) = validate(tuned(), objective(run), range(100, 110), n_elites=1).entries
    assert (entry.n_failed, entry.verdict) == (1, verdict)


def test_an_instance_that_fails_for_all_counts_against_none():
    study = tuned()
    broken = objective(lambda x, instance, seed: cost(x, instance, seed) / (instance != 111))
    found, without = validate(study, broken, UNSEEN), validate(study, broken, UNSEEN[:-1])
    assert found.entries[0].gain == pytest.approx(without.entries[0].gain, abs=0.03)
    assert (found.entries[0].n_failed, found.entries[0].verdict) == (1, "better")


@pytest.mark.parametrize(
    ("n_own", "n_usual", "verdict"),
    [(1, 0, "better"), (6, 5, "better"), (9, 6, "better"), (8, 0, "fails more often")],
)
def test_only_more_failures_than_chance_explains_veto_a_gain(n_own, n_usual, verdict):
    def run(x, instance, seed):
        if instance % 10 == (3 if x == 1 else 7) and instance < 10 * (n_usual if x == 1 else n_own):
            raise ConnectionError
        return 9.0 if x == 1 else 1.0

    (entry,) = validate(tuned(), objective(run), range(300), n_elites=1).entries
    assert (entry.low > 0, entry.n_failed, entry.verdict) == (True, n_own, verdict)


@pytest.mark.parametrize(("n_instances", "verdict"), [(4, "no clear gain"), (6, "better")])
def test_a_few_wins_by_rank_could_be_chance(n_instances, verdict):
    found = validate(tuned(), objective(aggregate="rank"), UNSEEN[:n_instances], n_elites=1)
    assert (found.entries[0].gain, found.entries[0].verdict) == (1, verdict)


def test_the_verdict_names_its_baseline_and_the_instances_that_were_trained_on():
    study = tuned()

    def text(instances, own=range(6), **options):
        return " ".join(str(validate(study, objective(cost, own), instances, **options)).split())

    assert "is better than the baseline." in text(UNSEEN)
    assert "is better than the given baseline (x = 0.95)." in text(UNSEEN, baseline={"x": 0.95})
    assert "On 12 held-out instances" in text(UNSEEN, own=UNSEEN)
    assert "On 6 instances that the study was trained on" in text(range(6), own=UNSEEN)
    assert "On 5 instances (2 of which the study was trained on)" in text(range(4, 9))


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_a_geometric_gain_has_the_interval_of_its_ratio(direction):
    def run(x, instance, seed):
        return 10**instance * (1 + x) * random.Random(f"{x} {instance}").lognormvariate(0, 0.1)

    problem, study = objective(run, aggregate="geometric"), optuna.create_study(direction=direction)
    distributions = {"x": optuna.distributions.FloatDistribution(0, 1)}
    x, sign = (0.0, -1) if direction == "minimize" else (1.0, 1)
    study.add_trial(optuna.create_trial(params={"x": x}, distributions=distributions, value=1))
    found = validate(study, problem, range(12), baseline={"x": 1 - x}, trials=study.trials)
    (entry,), usual = found.entries, found.baseline
    logs = ([math.log(run.cost) for run in own.runs] for own in (entry, usual))
    ratios = sorted(math.log(1 + sign * end / usual.value) for end in (entry.low, entry.high))
    assert ratios == pytest.approx(stats.ttest_rel(*logs).confidence_interval(), abs=0.015)
    assert entry.better
