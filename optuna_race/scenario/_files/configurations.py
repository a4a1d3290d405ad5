"""Reading and writing a table of configurations."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from optuna_race._core.text import text_table
from optuna_race.scenario._r.scalars import as_number, exact_integer, plain_number
from optuna_race.scenario._space import Parameter, ParameterSpace
from optuna_race.scenario._text import (
    QUOTED,
    Line,
    ScenarioError,
    did_you_mean,
    excerpt,
    located,
    quote,
    read_lines,
    unquote,
    warn,
)

_CELL = re.compile(rf"({QUOTED})(?!\S)|(\S+)")
_INACTIVE = ("NA", "<NA>")


def read_configurations(path: Path, space: ParameterSpace) -> list[dict[str, Any]]:
    """The rows of the table, less the forbidden ones. A file with no rows gives none."""
    return [config for config in read_rows(path, space) if config is not None]


def read_rows(path: Path, space: ParameterSpace) -> list[dict[str, Any] | None]:
    """`None` stands for a forbidden row."""
    lines = read_lines(path)
    if not lines:
        return []
    with located(lines[0].place):
        header = _header(lines[0], space)
    rows = [(line, _cells(line)) for line in lines[1:]]
    # R writes row labels in a column without a heading.
    n_labels = int(all(len(cells) == len(header) + 1 for _, cells in rows))
    configs: list[dict[str, Any] | None] = []
    first_lines: dict[tuple[Any, ...], int] = {}
    for line, cells in rows:
        with located(line.place):
            if len(cells) != len(header) + n_labels:
                raise ScenarioError(f"{len(cells)} values stand under {len(header)} headings.")
            config = _configuration(dict(zip(header, cells[n_labels:], strict=True)), space)
            key = tuple(config.items())
            if key in first_lines:
                raise ScenarioError(f"this configuration is already on line {first_lines[key]}.")
        first_lines[key] = line.number
        if (rule := space._broken_rule(config)) is None:
            configs.append(config)
        else:
            warn(f"{line.place}: left out, since it is forbidden by: {rule.source}")
            configs.append(None)
    return configs


def configurations_text(configs: Sequence[Mapping[str, Any]], space: ParameterSpace) -> str:
    """A table that `read_configurations` and irace read back."""
    rows = [[parameter.name for parameter in space]]
    rows += [[_cell(p, config.get(p.name)) for p in space] for config in configs]
    return text_table(rows) + "\n"


def _cell(parameter: Parameter, value: str | float | None) -> str:
    if value is None:
        return "NA"
    return quote(parameter.text(value)) if parameter.choices else parameter.text(value)


def _cells(line: Line) -> list[str]:
    return [unquote(quoted) if quoted else bare for quoted, bare in _CELL.findall(line.text)]


def _header(line: Line, space: ParameterSpace) -> list[str]:
    header = _cells(line)
    counts = Counter(header)
    names = {parameter.name for parameter in space}
    for name, count in counts.items():
        if name not in names:
            separated = re.search("[,;]", name)
            hint = " Separate columns by spaces." if separated else did_you_mean(name, names)
            raise ScenarioError(f"there is no parameter {excerpt(name)}.{hint}")
        if count > 1:
            raise ScenarioError(f"there are two columns {name!r}.")
    if missing := [p.name for p in space if p.name not in counts and not p.is_fixed]:
        raise ScenarioError(f"there is no column for {', '.join(missing)}.")
    return header


def _configuration(cells: dict[str, str], space: ParameterSpace) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for parameter in space._parents_first:
        name, cell = parameter.name, cells.get(parameter.name)
        if parameter.is_active(config):
            config[name] = parameter.choices[0] if cell is None else _value(parameter, cell, config)
        # R reads an empty cell in a column of numbers as NA.
        elif cell not in (None, *_INACTIVE) and (cell or parameter.choices):
            raise ScenarioError(f"{name} is inactive here, so it must be NA, not {cell!r}.")
    return config


def _value(parameter: Parameter, cell: str, config: dict[str, Any]) -> str | float:
    if cell in parameter.choices:
        return cell
    if cell in _INACTIVE:
        raise ScenarioError(f"{parameter.name} is active here, so it needs a value, not NA.")
    if parameter.choices:
        return parameter.choice(cell)
    number = as_number(cell)
    if number is not None and (bounds := parameter.bounds(config)):
        if parameter.kind == "i" and not number.is_integer():
            raise ScenarioError(f"{parameter.name} takes whole numbers, not {cell}.")
        if parameter.kind == "i" and parameter.exact(int(number)) != exact_integer(cell):
            raise ScenarioError(
                f"{cell} has more digits than a study can hold of {parameter.name}."
            )
        # A computed bound is written with 15 digits, and may then lie a hair beyond itself.
        low, high = (
            min(float(bounds[0]), _written(bounds[0])),
            max(float(bounds[1]), _written(bounds[1])),
        )
        if any(low <= x <= high for x in (number, round(number, parameter.digits))):
            return (
                exact_integer(cell) if parameter.kind == "i" else parameter.rounded(number, config)
            )
    raise parameter.not_in_domain(cell)


def _written(number: float) -> float:
    return float(plain_number(number))
