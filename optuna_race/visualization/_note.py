"""The study's note in optuna-dashboard, which is Markdown."""

import re
from typing import Any

from optuna_race._study.optuna_internals import Store
from optuna_race.visualization._answers import (
    answers,
    cautions,
    has_leader,
    headline,
    spending,
    updated,
)
from optuna_race.visualization._held_out import STALE
from optuna_race.visualization._view import View

# The dashboard's own keys. It joins the numbered pieces.
_VERSION, _PIECE = "dashboard:note_ver", "dashboard:note_str:"
# A character can take 12 bytes as JSON, and MySQL holds 65,535.
_PIECE_LENGTH = 5000
_START = "## The race\n"
_END = "*optuna-race rewrites this note down to here. What you write below is kept.*\n"
_MAX_PARAMETERS = 40
_MAX_TEXT = 1500
_CARDS = """\
### The dashboard's own cards

- **Hyperparameter Importance** and the **Analytics** page see only the few finalists, and can be \
quite wrong. Read "What matters" instead.
- **History** and **Intermediate values** mix values from different instances, so they do not \
compare. Read "The leader's progress" instead.
- **Best Trial** is empty until the study ends. If it names another winner than this note, \
restart the dashboard.
"""


def note_of(view: View) -> str:
    parts = [f"**Budget used:** {spending(view)}. {updated(view)}"]
    if not has_leader(view):
        parts.append("There is no leader yet.")
    else:
        parts.append(_text(headline(view)))
        if view.changes:
            heading, (header, *rows), conclusion = view.changes
            lines = [*map(_row, [header, *rows[:_MAX_PARAMETERS]])]
            lines.insert(1, "| :-- " * len(header) + "|")
            parts += [heading, "\n".join(lines), conclusion]
        parts += [f"**{question}** {_text(text)}" for question, text in answers(view).items()]
        parts += map(_text, cautions(view))
        leader = view.elites[0]
        listed = [f"- {_literal(f'{name} = {value}')}" for name, value in leader.params.items()]
        more = ["- and more"] * (len(listed) > _MAX_PARAMETERS)
        parts += [
            f"### The parameters of {view.tag(leader.number)}",
            "\n".join(listed[:_MAX_PARAMETERS] + more),
        ]
    # A command's verdict is that of its validation.
    for found in filter(None, (None if view.answer else view.validation, view.ablation)):
        text = STALE if view.is_stale(found) else f"{found.heading} {found.conclusion}"
        parts.append(f"**{found.KIND.capitalize()}.** {_text(text)}")
    return "\n".join([_START, *(f"{part}\n" for part in parts if part), _CARDS, _END])


def write_note(store: Store, note: str) -> int:
    """Whatever else the study's note holds is kept. Returns the length of what was written."""
    attrs = store.study_attrs()
    old = _pieces(attrs)
    before, end, after = "".join(old).partition(_END)
    body = before.rpartition(_START)[0] + note + after if end else f"{note}\n{before}"
    new = [body[start : start + _PIECE_LENGTH] for start in range(0, len(body), _PIECE_LENGTH)]
    new += [""] * (len(old) - len(new))
    changed = {f"{_PIECE}{n}": piece for n, piece in enumerate(new) if [piece] != old[n : n + 1]}
    for key, piece in changed.items():
        store.set_study_attr(key, piece)
    # The version stays as it is: the dashboard refuses to save an edit of an older one.
    if _VERSION not in attrs:
        store.set_study_attr(_VERSION, 0)
    return sum(map(len, changed.values()))


def _pieces(attrs: dict[str, Any]) -> list[str]:
    return [attrs[f"{_PIECE}{n}"] for n in range(sum(key.startswith(_PIECE) for key in attrs))]


def _printable(text: str, most: int) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:most]) + "…" * (len(text) > most)


def _text(text: str) -> str:
    """Nothing in it becomes a tag, an image or a link. A bare address would, even if escaped."""
    escaped = re.sub(r"([\\`*_\[\]<>&~|#!])", r"\\\1", _printable(text, _MAX_TEXT))
    return re.sub(r"(?i)(:(?=//)|www|@)", "\\1\N{WORD JOINER}", escaped)


def _row(cells: list[str]) -> str:
    """The dashboard sets cells with no gap, and would break an interval before a long name."""
    name, *numbers = map(_text, cells)
    padded = (f"\N{EM SPACE}{number}".replace(" ", "\N{NO-BREAK SPACE}") for number in numbers)
    return f"| {' | '.join([name, *padded])} |"


def _literal(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {_printable(text, 200)} {fence}"
