"""What the log says after a race, and at the end."""

import textwrap

from optuna_race._failures import logger
from optuna_race._lockstep.ledger import Ledger
from optuna_race._text import shown


def announce_race(ledger: Ledger, max_runs: int | None) -> None:
    race = ledger.races[-1]
    kind = "" if race.plan.kind == "race" else f" ({race.plan.kind})"
    total = f" of {max_runs}" if max_runs else ""
    logger.info(
        f"Race {len(ledger.races)}{kind}: {len(race.elites)} of {len(race.members)} candidates "
        f"left after {len(race.slots)} slots; {ledger.n_runs}{total} runs made. "
        f"In the lead: {_described(ledger, race.elites[0])}."
    )


def announce_winners(ledger: Ledger, valued: dict[int, list[float] | None]) -> None:
    for candidate in valued:
        runs = ledger.runs[candidate].values()
        if failed := sum(run.status != "ok" for run in runs):
            logger.warning(
                f"{failed} of the {len(runs)} runs of the elite trial "
                f"{ledger.trial_of[candidate]} did not succeed."
            )
    ranked = [(ledger.signs[0] * v[0], ledger.trial_of[c], c) for c, v in valued.items() if v]
    if not ranked:
        logger.warning("There is no winner: the elites have no finite cost.")
    elif len(ledger.signs) == 1:
        cost, _, winner = min(ranked)
        logger.info(
            f"Finished with {len(valued)} elite(s). The best, with the value "
            f"{shown(ledger.signs[0] * cost)}, is {_described(ledger, winner)}."
        )


def _described(ledger: Ledger, candidate: int) -> str:
    params = ledger.configurations[candidate].params
    text = ", ".join(f"{name}={shown(value)}" for name, value in params.items())
    return f"trial {ledger.trial_of[candidate]} ({textwrap.shorten(text, 160, placeholder=' ...')})"
