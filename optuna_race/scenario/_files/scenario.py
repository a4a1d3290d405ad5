"""Reading `scenario.txt`, which irace runs as an R script, as plain assignments."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from optuna_race.scenario._files.options import OLD_NAMES, OPTIONS, R_OBJECTS, Settings
from optuna_race.scenario._r.expression import CONSTANTS, constant, is_vector, span
from optuna_race.scenario._r.syntax import Syntax, branches, parse, tokens
from optuna_race.scenario._text import (
    QUOTED,
    Line,
    ScenarioError,
    closest,
    excerpt,
    located,
    read_lines,
    warn,
)

_MAX_INLINE_INSTANCES = 100_000
_PIECE = re.compile(rf"""{QUOTED}|[();]|[^();"']++|["'].*""")
_ASSIGNMENT = re.compile(r"([\w.]++)\s*+(?:=(?!=)|<-)\s*+(.*)")
_INSTEAD = {
    "targetRunner": 'Put the function in a script and name it: targetRunner = "./target-runner".',
    "targetEvaluator": 'Put the function in a script and name it: targetEvaluator = "./evaluate".',
    "instances": 'List them in a file: trainInstancesFile = "instances.txt".',
    "testInstances": 'List them in a file: testInstancesFile = "test-instances.txt".',
    **R_OBJECTS,
}


def read_settings(path: Path) -> Settings:
    settings = Settings(path)
    for statement in _statements(read_lines(path)):
        with located(statement.place):
            name, value = _assignment(statement.text)
        if name in OPTIONS:
            settings.set(name, value, statement.place, settings.folder)
        elif name not in R_OBJECTS and not name.startswith("."):
            _report_unknown(name, statement.place)
    return settings


def _statements(lines: list[Line]) -> Iterator[Line]:
    """A statement ends at `;` or with its line, unless a bracket is open or a value is due."""
    first, pieces, depth = None, [], 0
    for line in lines:
        ends = [] if line.text.endswith(("=", "<-")) else [";"]
        for piece in [*_PIECE.findall(line.text), " ", *ends]:
            depth += (piece == "(") - (piece == ")")
            if piece != ";":
                first = first or (line if piece.strip() else None)
                pieces.append(piece)
            elif depth <= 0 and first:
                yield first._replace(text="".join(pieces).strip())
                first, pieces, depth = None, [], 0
    if first:
        yield first._replace(text="".join(pieces).strip())


def _assignment(text: str) -> tuple[str, Any]:
    match = _ASSIGNMENT.fullmatch(text)
    if not match:
        raise ScenarioError(
            f"{excerpt(text)} is not an assignment, and R code is not run. Remove it, or write "
            "what it sets as: name = value"
        )
    name, source = OLD_NAMES.get(match[1], match[1]), match[2]
    if source in ("NULL", "NA", "c()"):
        return name, None
    if not source:
        raise ScenarioError(f"{name} has no value.")
    try:
        value = _value(parse(source))
    except ScenarioError as error:
        if not re.search(r"[\w.]\(|function|[{$]", re.sub(rf"{QUOTED}|\bc\(", "", source[:1000])):
            raise ScenarioError(f"{name}: {error} {_example(name)}") from None
        raise ScenarioError(
            f"{name} is set by R code, which is not run: {excerpt(source)}. "
            + _INSTEAD.get(name, _example(name))
        ) from None
    if name in R_OBJECTS and value != "":
        raise ScenarioError(f"{name} holds an R object, which is not supported. {R_OBJECTS[name]}")
    return name, value


def _example(name: str) -> str:
    is_number = name in OPTIONS and OPTIONS[name].kind in ("int", "real", "bool")
    value = "1" if is_number else '"text in quotes"'
    return _INSTEAD.get(name, f"Write the value itself, as in: {name} = {value}")


def _value(tree: Syntax) -> Any:
    """A literal, arithmetic on literals, or a vector of those."""
    if is_vector(tree):
        values: list[Any] = []
        for element in span(tree) if tree.data == "span" else map(_value, branches(tree)):
            values += element if isinstance(element, list) else [element]
            if len(values) > _MAX_INLINE_INSTANCES:
                raise ScenarioError(f"more than the limit of {_MAX_INLINE_INSTANCES} values.")
        return values[0] if len(values) == 1 else values
    for node in tree.iter_subtrees():
        if node.data == "call" or (node.data == "name" and tokens(node)[0] not in CONSTANTS):
            raise ScenarioError(f"{excerpt(tokens(node)[0])} is not a value; R code is not run.")
    return constant(tree)


def _report_unknown(name: str, place: str) -> None:
    if meant := closest(name, [*OPTIONS, *R_OBJECTS], cutoff=0.75):
        raise ScenarioError(f"{place}: there is no option {excerpt(name)}. Did you mean {meant!r}?")
    warn(f"{place}: {excerpt(name)} is not an option of irace 3 or 4, and is ignored.")
