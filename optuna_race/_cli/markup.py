"""Tables as Markdown and LaTeX, in which users' text stays text."""

import re
from collections.abc import Sequence

from optuna_race._core.text import text_table

Rows = Sequence[Sequence[str]]

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=[/\w])|(?<=www)\.")
_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
    # At the start of a row, these would be read as arguments of the line break before them.
    "[": "{[}",
    "*": "{*}",
}


def markdown(rows: Rows) -> str:
    cells = [[_MARKDOWN_SPECIAL.sub(r"\\\g<0>", _one_line(cell)) for cell in row] for row in rows]
    cells.insert(1, ["---", *["---:"] * (len(rows[0]) - 1)])
    return text_table([[*(f"| {cell}" for cell in row), "|"] for row in cells]) + "\n"


def latex(rows: Rows) -> str:
    head, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in rows)
    begin = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(letter, letter) for letter in _one_line(text))
    # Two hyphens would become a dash, and two apostrophes a quotation mark.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def _one_line(text: str) -> str:
    return " ".join(text.split())
