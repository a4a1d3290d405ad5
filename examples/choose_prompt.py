"""Choose the most accurate prompt within a price, from a web service with a rate limit.

The service is a simulated language model that this script starts itself. It refuses calls that
come too fast, and now and then it breaks. Replace `complete` with a call to your own.
"""

import asyncio
import json
import random
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import optuna

import optuna_race

# With the simulated model's skill under each prompt, and the usual length of its answers.
PROMPTS = {
    "Answer the question.": (0.50, 40),
    "Answer in one word.": (0.35, 5),
    "Guess quickly.": (0.25, 10),
    "You are a teacher. Answer the question.": (0.55, 150),
    "Think step by step, then answer.": (0.75, 160),
    "Think step by step, check your work, then answer.": (0.85, 320),
}
MAX_TOKENS = 200
# A simulated question is only its difficulty.
QUESTIONS = [index / 200 for index in range(200)]
HELD_OUT = [(index + 0.25) / 60 for index in range(60)]


class Service(ThreadingHTTPServer):
    """It takes 30 calls in each fifth of a second."""

    request_queue_size = 64
    lock, period, n_calls, n_refused = threading.Lock(), 0, 0, 0

    def admits(self) -> bool:
        with self.lock:
            period = int(5 * time.monotonic())
            self.period, self.n_calls = period, 1 + self.n_calls * (period == self.period)
            self.n_refused += self.n_calls > 30
            return self.n_calls <= 30


class Model(BaseHTTPRequestHandler):
    server: Service

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, answer = HTTPStatus.TOO_MANY_REQUESTS, {"retry_after": 0.1}
        if self.server.admits():
            prompt, question, _ = json.loads(body)
            (skill, length), rng = PROMPTS[prompt], random.Random(body)
            time.sleep(0.02)
            status = HTTPStatus.BAD_GATEWAY if random.random() < 0.02 else HTTPStatus.OK
            answer = {"text": "right" if rng.gauss(skill, 0.1) > question else "wrong"}
            answer["tokens"] = round(length * rng.uniform(0.5, 1.5))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments: Any) -> None:
        pass


async def complete(port: int, prompt: str, question: float, seed: int) -> optuna_race.Result:
    """With httpx or aiohttp, the request would be one line."""
    body = json.dumps([prompt, question, seed])
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(f"POST / HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        head, _, reply = (await reader.read()).partition(b"\r\n\r\n")
    finally:
        writer.close()
    status, answer = HTTPStatus(int(head.split()[1])), json.loads(reply)
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        raise optuna_race.Retry(after=answer["retry_after"])
    if status != HTTPStatus.OK:  # The service's own errors are no fault of the prompt either.
        raise optuna_race.Retry
    excess = {"excess tokens": answer["tokens"] - MAX_TOKENS}
    return optuna_race.Result(answer["text"] == "right", constraints=excess, text=answer["text"])


def suggest(trial: optuna.Trial) -> str:
    return trial.suggest_categorical("prompt", list(PROMPTS))


def new_study() -> optuna.Study:
    # Most questions end in a tie, so the first test waits for 20 of them and repeats every 10.
    pruner = optuna_race.TTestPruner(first_test=20, each_test=10, confidence=0.99)
    sampler = optuna_race.RaceSampler(seed=0)
    return optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)


def main(service: Service) -> None:
    async def run(prompt: str, question: float, seed: int) -> optuna_race.Result:
        return await complete(service.server_port, prompt, question, seed)

    objective = optuna_race.RaceObjective(suggest, run, QUESTIONS)
    options: dict[str, Any] = {"max_runs": 400, "baseline": {"prompt": "Answer the question."}}
    study = new_study()
    optuna_race.optimize(study, objective, n_jobs=20, run_timeout=30, **options)
    print(f"Best within {MAX_TOKENS} tokens: {study.best_params['prompt']!r}")
    print(
        f"It took {len(optuna_race.runs(study))} answers; {service.n_refused} calls were refused."
    )
    print(optuna_race.validate(study, objective, HELD_OUT, n_elites=1, n_jobs=20))

    # The same race in batches, as a job queue would take it.
    async def send(requests: list[optuna_race.RunRequest]) -> list[Any]:
        calls = [run(r.params["prompt"], QUESTIONS[r.instance_index], r.seed) for r in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    tuner = optuna_race.Tuner(batched := new_study(), objective, **options)
    while not tuner.finished:
        requests = tuner.ask(20)
        for request, result in zip(requests, asyncio.run(send(requests)), strict=True):
            tuner.tell(request.id, result)
        time.sleep(0 if requests else 0.02)
    print(f"By ask and tell: {batched.best_params['prompt']!r}")


if __name__ == "__main__":
    with Service(("127.0.0.1", 0), Model) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        main(service)
        service.shutdown()
