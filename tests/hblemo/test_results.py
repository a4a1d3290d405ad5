import optuna
import pytest
from optuna_dashboard._serializer import serialize_frozen_trial

from hblemo_sampler import archive, copy_archive, problems
from tests.hblemo import toy


@pytest.fixture(scope="module")
def study():
    """Its trials include wrong replies and trials that break the leader's constraint."""
    objective = problems.load("TP1")
    options = toy.WIDE_START["published"]
    return toy.solve(objective, 1000, objective.problem, variant="published", **options)


def numbers(trials):
    return [trial.number for trial in trials]


def test_the_archive_is_optunas_front_and_holds_only_sound_trials(study):
    found = archive(study)
    assert numbers(found) == numbers(study.best_trials)
    assert len(found) > 3
    for y, x1, x2 in (trial.params.values() for trial in found):
        assert x1 + x2 >= -1
        assert y**2 - 1e-5 < x1**2 + x2**2 <= y**2


def test_the_dashboard_takes_the_same_trials_for_feasible_as_optuna(study):
    verdicts = set()
    for trial in study.trials:
        shown = serialize_frozen_trial(0, trial, {})["constraints"]
        broken = trial.constraints["G1"] > 0, trial.constraints["hblemo:uncertified"] > 0
        assert any(value > 0 for value in shown) == any(broken)
        verdicts.add(broken)
    assert len(verdicts) == 4


def test_a_thinned_archive_keeps_both_ends(study):
    whole = sorted(trial.values for trial in archive(study))
    assert sorted(trial.values for trial in archive(study, max_size=2)) == [whole[0], whole[-1]]


def test_changing_the_archive_leaves_the_study_alone(study):
    archive(study)[0].params.clear()
    assert archive(study)[0].params


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_copy_holds_the_archive_alone_with_names_and_sources(study, tmp_path):
    study.set_metric_names(["cost", "risk"])
    url = f"sqlite:///{tmp_path}/small.db"
    copy_archive(study, url)
    small = optuna.load_study(study_name="s-archive", storage=url)
    assert small.metric_names == ["cost", "risk"]
    assert [t.user_attrs["source_trial"] for t in small.trials] == numbers(archive(study))
    assert [t.values for t in archive(small)] == [t.values for t in archive(study)]
    assert len(small.best_trials) == len(small.trials)
    with pytest.raises(optuna.exceptions.DuplicatedStudyError):
        copy_archive(study, url)


def test_a_study_with_no_trials_has_an_empty_archive():
    assert archive(toy.new_study()) == []


def test_another_samplers_study_is_refused():
    other = optuna.create_study(directions=["minimize"] * 2)
    other.optimize(toy.leader, n_trials=2)
    with pytest.raises(ValueError, match="not run by HBLEMOSampler"):
        archive(other)
