import subprocess

from optuna_race._workers import family
from tests.scenario.folders import wait_until


def test_a_runner_that_is_ended_gets_to_clean_up(tmp_path, monkeypatch):
    monkeypatch.setattr(family, "GRACE_SECONDS", 60)
    for number in range(10):
        busy = tmp_path / str(number)
        script = 'trap "sleep 0.02; rm $0" EXIT; (: > $0; exec sleep 600); true'
        runner = subprocess.Popen(["bash", "-c", script, busy], start_new_session=True)
        wait_until(busy.exists)
        family.end([runner.pid])
        runner.wait()
        assert not busy.exists()
