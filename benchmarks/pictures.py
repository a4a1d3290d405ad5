"""Redraw the pictures in docs/images.

    python -m benchmarks.pictures                   # tuning, H-BLEMO and the SVMs
    python -m benchmarks.pictures --study FOLDER    # the paper's, from benchmarks.neatgp_study

It needs Chromium or Chrome on the PATH.
"""

import argparse
import io
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

import optuna
from PIL import Image
from playwright.sync_api import sync_playwright
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

import optuna_race
from benchmarks import neatgp_study
from benchmarks.tuning import ours, scenarios
from hblemo_sampler import HBLEMOSampler, problems
from hblemo_sampler.svm import SVMObjective, datasets
from hblemo_sampler.visualization import plot_archive, plot_decision_boundaries, plot_svm_front
from neatgp_objective import NeatGPObjective
from optuna_race import visualization

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
OFFLINE = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync")
WIDTH = 900

Pictures = Iterator[tuple[str, Figure]]


def race() -> Pictures:
    sampler = optuna_race.RaceSampler("gaussian", n_candidates=24, seed=0)
    study = optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())
    optuna_race.optimize(study, NeatGPObjective("easy"), n_races=1)
    yield "race", visualization.plot_race(study).update_layout(title_text="A race to tune neat-GP")


def effects() -> Pictures:
    scenario, study = scenarios.load("pyvrp"), ours.new_study("guided", seed=0)
    objective = ours.objective_of(scenario)
    optuna_race.optimize(study, objective, max_runs=1000, baseline=scenario.baseline)
    figure = visualization.plot_effects(study, params=list(optuna_race.importances(study))[:3])
    yield "effects", figure.update_layout(title_text="The parameters that matter most in PyVRP")


def archive() -> Pictures:
    problem = problems.load("TP1")
    sampler = HBLEMOSampler(problem.problem, seed=0)
    study = optuna.create_study(directions=problem.directions, sampler=sampler)
    study.optimize(problem, n_trials=1000)
    yield "archive", plot_archive(study, problem.front())


def svms() -> Pictures:
    X, y = datasets.load_iris()
    objective = SVMObjective(X[:, :2], y, kernel="gaussian", class_weight="search")
    sampler = HBLEMOSampler(objective.problem, seed=0)
    study = optuna.create_study(directions=objective.directions, sampler=sampler)
    study.optimize(objective, n_trials=200)
    yield "svm-front", plot_svm_front(study)
    boundaries = plot_decision_boundaries(study, objective, max_size=3)
    boundaries.update_xaxes(title_text="sepal length (cm)")
    yield "svm-boundaries", boundaries.update_yaxes(title_text="sepal width (cm)", col=1)


def paper(folder: Path) -> Pictures:
    runs, manual = neatgp_study.Runs(folder / "runs.sqlite"), dict(NeatGPObjective.MANUAL)
    for name, benchmarks in neatgp_study.SETS.items():
        studies = {
            variant: neatgp_study.load(folder, name, variant)
            for variant in neatgp_study.VARIANTS
            if neatgp_study.journal_of(folder, name, variant).exists()
        }
        if not studies:
            continue
        yield f"study-density-{name}", visualization.plot_elite_density(studies, reference=manual)
        yield f"study-radar-{name}", visualization.plot_elite_radar(studies, reference=manual)
        fresh = {
            problem: [
                m for seed in neatgp_study.FRESH_SEEDS if (m := runs.find(manual, problem, seed))
            ]
            for problem in benchmarks
        }
        for short, metric in ("error", "test_rmse"), ("size", "mean_size"):
            medians = {
                problem: statistics.median(getattr(each, metric) for each in measured)
                for problem, measured in fresh.items()
                if measured
            }
            figure = visualization.plot_instances(studies, metric, reference=medians)
            yield f"study-{short}-{name}", figure


def save(pictures: dict[str, Figure], browser: str) -> None:
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser, args=OFFLINE)
        page = chromium.new_page(device_scale_factor=1.5)
        page.set_content("<!DOCTYPE html><div id='plot' style='display: inline-block'></div>")
        page.add_script_tag(content=get_plotlyjs())
        for name, figure in pictures.items():
            text = figure.update_layout(width=WIDTH).to_json()
            page.evaluate("async text => { await Plotly.newPlot('plot', JSON.parse(text)) }", text)
            image = Image.open(io.BytesIO(page.locator("#plot").screenshot())).convert("RGB")
            # A palette takes a third of the bytes.
            small = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
            small.save(IMAGES / f"{name}.png", optimize=True)
            print(IMAGES / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--study", type=Path, metavar="FOLDER", help="the journals of the paper")
    folder = parser.parse_args().study
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    if browser is None:
        parser.error(f"none of {', '.join(BROWSERS)} is on the PATH")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pictures = dict(paper(folder) if folder else [*effects(), *race(), *archive(), *svms()])
    if not pictures:
        parser.error(f"{folder} holds no journal of benchmarks.neatgp_study")
    save(pictures, browser)


if __name__ == "__main__":
    main()
