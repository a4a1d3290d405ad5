"""Reading `parameters.txt` and the forbidden file of irace 3."""

import graphlib
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from optuna_race.scenario._files.pcs import is_pcs, read_pcs
from optuna_race.scenario._r.expression import Expression
from optuna_race.scenario._r.scalars import as_integer, as_number, plain_number
from optuna_race.scenario._space import Parameter, ParameterSpace
from optuna_race.scenario._text import (
    QUOTED,
    Line,
    ScenarioError,
    did_you_mean,
    excerpt,
    located,
    read_lines,
    unquote,
)

_FORM = 'A parameter is written as: name "switch" type (values) | condition'
_NAME = re.compile(r"""([\w.]++)(?:\s++|(?=["']))""")
_SWITCH = re.compile(rf"({QUOTED})\s*+")
_TYPE = re.compile(r"([coir])\s*+(,\s*+log)?\s*+(?=\()")
# A quote opens a string only at the start of a value, so that `it's` is a value.
_DOMAIN_TOKEN = re.compile(rf"""\s*+{QUOTED}|[(),]|[^(),]++""")
USUAL_DIGITS = 4
ALL_DIGITS = 15
_SECTIONS = ("[forbidden]", "[global]")


class _Fields(NamedTuple):
    line: Line
    name: str
    switch: str
    kind: str
    log: bool
    domain: list[str]
    condition: str
    is_r: bool
    """Its switch has double quotes, without which irace would not read the line."""


def read_parameters(
    path: str | os.PathLike[str],
    *,
    forbidden_file: str | os.PathLike[str] | None = None,
    digits: int | None = None,
) -> ParameterSpace:
    """Read an irace parameters file or a `.pcs` file. Nothing in it is executed.

    Args:
        path: The file, with or without `[forbidden]` and `[global]` sections.
        forbidden_file: Further forbidden rules, one a line, as irace 3 kept them.
        digits: The decimals of real parameters, unless the file's `[global]` section sets them.
            By default 4, and 15 for a `.pcs` file.

    Raises:
        ScenarioError: With the file, the line and the cause of the first mistake.
    """
    lines = read_lines(Path(path))
    digits = None if digits is None else _checked_digits(digits)
    forbidden = [] if forbidden_file is None else read_lines(Path(forbidden_file))
    if is_pcs(lines):
        parameters, rules, defaults, places = read_pcs(lines, digits or ALL_DIGITS)
    else:
        sections = _sections(lines)
        parameters, places = _irace_parameters(sections, digits or USUAL_DIGITS)
        forbidden, rules, defaults = sections["[forbidden]"] + forbidden, [], None
    if not parameters:
        raise ScenarioError(f"{path} defines no parameter. {_FORM}")
    is_text = {parameter.name: bool(parameter.choices) for parameter in parameters}
    for line in forbidden:
        with located(line.place):
            rules += [] if line.text == "[forbidden]" else [Expression(line.text, is_text)]
    return ParameterSpace(parameters, _parents_first(parameters, places), rules, defaults)


def _irace_parameters(
    sections: Mapping[str, list[Line]], digits: int
) -> tuple[list[Parameter], dict[str, str]]:
    """With the place of each."""
    for line in sections["[global]"]:
        with located(line.place):
            digits = _global_digits(line.text)
    fields = _fields_by_name(sections[""])
    is_text = {name: entry.kind in "co" for name, entry in fields.items()}
    parameters = []
    for entry in fields.values():
        with located(f"{entry.line.place}: {entry.name}"):
            parameters.append(_parameter(entry, is_text, digits))
    return parameters, {name: entry.line.place for name, entry in fields.items()}


def _sections(lines: list[Line]) -> dict[str, list[Line]]:
    sections: dict[str, list[Line]] = {name: [] for name in ("", *_SECTIONS)}
    current = sections[""]
    for line in lines:
        if not line.text.startswith("["):
            current.append(line)
        elif (name := "".join(line.text.lower().split())) in _SECTIONS:
            current = sections[name]
        else:
            hint = did_you_mean(line.text, _SECTIONS)
            raise ScenarioError(f"{line.place}: there is no section {excerpt(line.text)}.{hint}")
    return sections


def _global_digits(text: str) -> int:
    match = re.fullmatch(r"digits\s*(?:=|<-)\s*(\S+)", text)
    if not match:
        raise ScenarioError(f"[global] takes only 'digits = N', not {excerpt(text)}.")
    return _checked_digits(match[1])


def _checked_digits(value: str | int) -> int:
    digits = as_integer(value)
    if digits is None or digits != as_number(value) or not 1 <= digits <= 15:
        raise ScenarioError(f"digits must be a whole number from 1 to 15, not {value}.")
    return digits


def _fields_by_name(lines: list[Line]) -> dict[str, _Fields]:
    fields: dict[str, _Fields] = {}
    for line in lines:
        with located(line.place):
            entry = _fields(line)
            if entry.name in fields:
                first = fields[entry.name].line.number
                raise ScenarioError(f"{entry.name!r} is already defined on line {first}.")
        fields[entry.name] = entry
    return fields


def _fields(line: Line) -> _Fields:
    rest = line.text
    matches = []
    for pattern, wanted in (
        (_NAME, "a name of letters, digits, '.' and '_', and then a switch"),
        (_SWITCH, 'a switch in straight quotes, such as "--alpha "'),
        (_TYPE, "a type (c, o, i, r, i,log or r,log) and then values in brackets"),
    ):
        match = pattern.match(rest)
        if not match:
            raise ScenarioError(f"expected {wanted} at {excerpt(rest)}. {_FORM}")
        matches.append(match)
        rest = rest[match.end() :]
    name, switch, kind = matches
    domain, rest = _domain(rest)
    if rest and not (rest.startswith("|") and rest[1:].strip()):
        raise ScenarioError(f"expected '|' and a condition at {excerpt(rest)}. {_FORM}")
    condition = rest[1:].strip()
    is_r = switch[1].startswith('"')
    return _Fields(
        line, name[1], unquote(switch[1]), kind[1], bool(kind[2]), domain, condition, is_r
    )


def _domain(text: str) -> tuple[list[str], str]:
    """The comma-separated items in the brackets that open `text`, and what follows them."""
    items: list[str] = []
    depth, start = 0, 1
    for token in _DOMAIN_TOKEN.finditer(text):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0 or (depth == 1 and token[0] == ","):
            items.append(text[start : token.start()].strip())
            start = token.end()
        if depth == 0:
            return items, text[start:].strip()
    raise ScenarioError("the bracket before the values is never closed.")


def _item_text(item: str) -> str:
    if re.fullmatch(QUOTED, item):
        return unquote(item)
    if not item:
        raise ScenarioError('a value is missing. Write "" for an empty one.')
    if item.startswith(('"', "'")) or item.count('"') % 2:
        raise ScenarioError(f"a quote or a comma is missing in {excerpt(item)}.")
    if item.startswith(("\u2018", "\u201c")):
        raise ScenarioError(f"use straight quotes in {excerpt(item)}.")
    return item


def _parameter(entry: _Fields, is_text: Mapping[str, bool], digits: int) -> Parameter:
    condition = Expression(entry.condition, is_text) if entry.condition else None
    items = [_item_text(item) for item in entry.domain]
    if is_text[entry.name]:
        _check_choices(entry, items)
        written = zip(items, entry.domain, strict=True)
        quoted = {item: text for item, text in written if entry.is_r and text.startswith("'")}
        name, switch, kind = entry.name, entry.switch, entry.kind
        return Parameter(
            name, switch, kind, tuple(items), condition=condition, single_quoted=quoted
        )
    if len(items) != 2:
        raise ScenarioError(
            f"type {entry.kind} takes two bounds, not {len(items)}. For a list of values use c."
        )
    low, high = (_bound(item, entry.kind, is_text, digits) for item in items)
    if isinstance(low, Expression) or isinstance(high, Expression):
        if entry.log:
            raise ScenarioError("a log scale cannot have bounds that depend on other parameters.")
    elif low >= high:
        raise ScenarioError(
            f"the lower bound {items[0]} must be below the upper bound {items[1]}. "
            "For a fixed value write: c (value)."
        )
    elif entry.log and low <= 0:
        raise ScenarioError(f"a log scale needs a lower bound above 0, not {items[0]}.")
    return Parameter(
        entry.name, entry.switch, entry.kind, (), low, high, entry.log, digits, condition
    )


def _check_choices(entry: _Fields, choices: list[str]) -> None:
    if entry.log:
        raise ScenarioError("only the types i and r can have a log scale.")
    choice, count = Counter(choices).most_common(1)[0]
    if count > 1:
        raise ScenarioError(f"the value {excerpt(choice)} is listed twice.")
    numbers = [number for choice in choices if (number := as_number(choice)) is not None]
    all_numeric = entry.kind == "o" and len(numbers) == len(choices)
    if all_numeric and any(a >= b for a, b in itertools.pairwise(numbers)):
        raise ScenarioError("the numbers of an ordinal must increase. Sort them, or use type c.")


def _bound(text: str, kind: str, is_text: Mapping[str, bool], digits: int) -> float | Expression:
    value = as_number(text)
    if value is None:
        expression = Expression(text, is_text)
        if expression.names:
            return expression
        value = as_number(expression.evaluate({}))
    if value is None or not abs(value) < 1e300:
        raise ScenarioError(f"the bound {excerpt(text)} is not a finite number.")
    if kind == "i":
        if as_integer(value) != value:
            raise ScenarioError(
                f"the bound {excerpt(text)} of an integer must be whole and fit in 32 bits."
            )
        return int(value)
    if not math.isclose(round(value, digits), value, rel_tol=1e-14):
        needed = len(plain_number(value).partition(".")[2])
        raise ScenarioError(
            f"the bound {excerpt(text)} has more than {digits} decimals. Round it, or end the "
            f"file with the lines '[global]' and 'digits = {min(needed, 15)}'."
        )
    return round(value, digits)


def _parents_first(parameters: list[Parameter], places: Mapping[str, str]) -> list[str]:
    parents = {
        p.name: p.bound_names + (p.condition.names if p.condition else ()) for p in parameters
    }
    try:
        return list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        raise ScenarioError(
            f"{places[cycle[0]]}: conditions or bounds form a cycle: {' needs '.join(cycle)}."
        ) from None
