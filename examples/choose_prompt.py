"""Choose among prompts by right-or-wrong answers, without putting every question to every prompt.

The language model is simulated. Replace `run` with a call to yours and a check of its answer.
"""

import random

import optuna

import optuna_race

# With the skill of the simulated model under each prompt.
PROMPTS = {
    "Answer the question.": 0.55,
    "Answer in one word.": 0.40,
    "Guess quickly.": 0.30,
    "You are a teacher. Answer the question.": 0.60,
    "Think step by step, then answer.": 0.70,
    "Think step by step, check your work, then answer.": 0.80,
}
# A simulated question is only its difficulty.
QUESTIONS = [index / 200 for index in range(200)]


def suggest(trial: optuna.Trial) -> str:
    return trial.suggest_categorical("prompt", list(PROMPTS))


def run(prompt: str, question: float, seed: int) -> float:
    return float(random.Random(f"{prompt}{seed}").gauss(PROMPTS[prompt], 0.1) > question)


def main() -> None:
    # Most questions end in a tie, so the first test waits for 20 of them and repeats every 10.
    pruner = optuna_race.TTestPruner(first_test=20, each_test=10, confidence=0.99)
    sampler = optuna_race.RaceSampler(seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    optuna_race.optimize(study, optuna_race.RaceObjective(suggest, run, QUESTIONS), max_runs=600)
    for trial in sorted(study.trials, key=lambda trial: trial.user_attrs["n_runs"]):
        print(f"{trial.user_attrs['n_runs']:4} questions: {trial.params['prompt']}")
    print(
        f"Best: {study.best_params['prompt']!r}, right on {study.best_value:.0%} of its questions."
    )
    print(f"That took {len(optuna_race.runs(study))} of {len(PROMPTS) * len(QUESTIONS)} answers.")


if __name__ == "__main__":
    main()
