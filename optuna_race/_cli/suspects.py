"""The settings that crashes, or rejected answers, have in common."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from optuna_race._core.runs.table import Run
from optuna_race._core.text import counted, shown

_MOST_NAMED = 3
_KINDS = {"failed": "crashed or failed", "rejected": "gave a wrong answer"}


def suspects(runs: Sequence[Run], params: Mapping[int, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """An entry for each kind of bad run that there is. ``params`` are by candidate."""
    # An instance on which nothing works says nothing about settings.
    solved = {run.instance for run in runs if run.status == "ok"}
    good = {run.candidate for run in runs if run.status == "ok"}
    found = []
    for status in _KINDS:
        own = [run for run in runs if run.status == status]
        bad = {run.candidate for run in own if run.instance in solved}
        if own:
            named = _named([params[c] for c in sorted(bad)], [params[c] for c in good - bad])
            counts = {"n_runs": len(own), "n_configurations": len({run.candidate for run in own})}
            found.append({"status": status, **counts, "settings": [*named]})
    return found


def described(entry: Mapping[str, Any]) -> str:
    shared = [
        f" {s['n_bad']} of these had {s['setting']}, as did {s['n_good'] or 'none'} of those "
        "that worked."
        for s in entry["settings"]
    ]
    whose = counted(entry["n_configurations"], "configuration")
    text = f"{counted(entry['n_runs'], 'run')} of {whose} {_KINDS[entry['status']]}."
    return text + ("".join(shared) or " No setting stands out among them.")


def _named(bad: list[Mapping[str, Any]], good: list[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """The setting that Fisher's test finds the most telling, and then the same for the rest."""
    for _ in range(_MOST_NAMED):
        if not bad or not (settings := dict(_settings(bad, good))):
            return
        has = np.array(list(settings.values()))
        n_bad, n_with = has[:, : len(bad)].sum(axis=1), has.sum(axis=1)
        chances = stats.hypergeom.sf(n_bad - 1, has.shape[1], len(bad), n_with)
        best = int(chances.argmin())
        # A small space has too few configurations for a test, but one setting may part them.
        parts = (n_bad == len(bad)) & (n_with == len(bad))
        only_one_parts = len({text.split()[0] for text in np.array([*settings])[parts]}) == 1
        if chances[best] * len(settings) > 0.05 and not (good and only_one_parts):
            return
        n_good = int(n_with[best] - n_bad[best])
        yield {"setting": [*settings][best], "n_bad": int(n_bad[best]), "n_good": n_good}
        bad = [params for params, own in zip(bad, has[best], strict=False) if not own]


def _settings(
    bad: list[Mapping[str, Any]], good: list[Mapping[str, Any]]
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Each value of the bad ones, also as a lower and an upper limit, and who has it."""
    for name in dict.fromkeys(name for params in bad for name in params):
        column = np.array([params.get(name) for params in (*bad, *good)], dtype=object)
        numbers = np.array([x if type(x) in (int, float) else np.nan for x in column], dtype=float)
        for value in dict.fromkeys(params[name] for params in bad if name in params):
            if not isinstance(value, float):
                yield f"{name} = {shown(value)}", column == value
            if type(value) in (int, float):
                yield f"{name} >= {shown(value)}", numbers >= value
                yield f"{name} <= {shown(value)}", numbers <= value
