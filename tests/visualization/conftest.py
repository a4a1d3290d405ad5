import shutil
from urllib.parse import urlsplit

import optuna
import pytest

import optuna_race
from hblemo_sampler import HBLEMOSampler, problems
from tests.visualization.studies import BASELINE, new_study, objective_of, run_two

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync")
# Without a GPU, the dashboard's spinner alone keeps a core busy.
STILL = """
const sheet = new CSSStyleSheet();
sheet.replaceSync("* { animation: none !important; transition: none !important }");
document.adoptedStyleSheets = [sheet];
"""


@pytest.fixture(scope="package")
def judged(tmp_path_factory):
    """A finished lock-step study in a journal, with its validation, ablation and path."""
    path = tmp_path_factory.mktemp("race") / "race.log"
    storage, objective = optuna_race.open_journal(path), objective_of()
    study = new_study("irace", storage=storage, study_name="<i>tuning</i>")
    optuna_race.optimize(study, objective, max_runs=500)
    validation = optuna_race.validate(
        study, objective, range(10, 20), baseline=BASELINE, n_repeats=5
    )
    return study, validation, optuna_race.ablation(study, objective, baseline=BASELINE), path


@pytest.fixture(scope="package")
def study(judged):
    return judged[0]


@pytest.fixture(scope="package")
def streaming():
    study = new_study(n_candidates=10)
    study.optimize(objective_of(), n_trials=25)
    return study


@pytest.fixture(scope="package")
def two_objectives():
    study, objective = (
        new_study("guided", directions=["minimize", "maximize"]),
        objective_of(run_two),
    )
    optuna_race.optimize(study, objective, max_runs=250)
    optuna_race.validate(study, objective, range(10, 16), baseline=BASELINE)
    optuna_race.ablation(study, objective, baseline=BASELINE)
    return study


@pytest.fixture(scope="package")
def bilevel(tmp_path_factory):
    """An H-BLEMO study of TP1, and the path of its journal."""
    path, problem = tmp_path_factory.mktemp("bilevel") / "tp1.log", problems.load("TP1")
    study = optuna.create_study(
        storage=optuna_race.open_journal(path),
        directions=problem.directions,
        sampler=HBLEMOSampler(problem.problem, seed=0),
    )
    study.optimize(problem, n_trials=120)
    return study, path


@pytest.fixture
def page():
    """A page in headless Chromium that reaches files and loopback only.

    ``page.errors`` lists its uncaught exceptions and dialogs, and ``page.refused`` the rest of what
    it asked for.
    """
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("neither Chromium nor Chrome is on the PATH")

    def is_remote(url):
        parts = urlsplit(url)
        return parts.scheme != "file" and parts.hostname != "127.0.0.1"

    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        page = browser.new_page()
        page.set_default_timeout(200_000)
        page.add_init_script(STILL)
        page.errors, page.refused = [], []
        page.route(is_remote, lambda route: (page.refused.append(route.request.url), route.abort()))
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("dialog", lambda dialog: (page.errors.append(dialog.message), dialog.dismiss()))
        yield page
        browser.close()
