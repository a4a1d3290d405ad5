"""Reading the `.pcs` files of ParamILS, SMAC and AClib, in their old and their new syntax.

ConfigSpace's readers are deprecated, and pass over some lines that they do not understand.
Conditions and forbidden clauses become R expressions, so one evaluator serves both formats.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from optuna_race.scenario._r.expression import Expression
from optuna_race.scenario._r.scalars import as_number
from optuna_race.scenario._space import Parameter
from optuna_race.scenario._text import Line, ScenarioError, did_you_mean, excerpt, located, quote

_NAME = r"([^\s\[\]{}|,\"'`()=]++)"
_DEFAULT = r"\s*+\[([^\[\]]*+)\]"
_CHOICES = re.compile(rf"{_NAME}\s*+(categorical|ordinal)?\s*+\{{([^{{}}]*+)\}}{_DEFAULT}")
_RANGE = re.compile(
    rf"{_NAME}\s*+(real|integer)?\s*+\[([^\[\],]*+),([^\[\],]*+)\]{_DEFAULT}\s*+(log|il|li|i|l)?"
)
_START = re.compile(rf"{_NAME}\s*+(?:categorical|ordinal|real|integer)?\s*+[\[{{]")
_CONDITION = re.compile(rf"{_NAME}\s*+\|(?!\|)(.+)")
_COMPARISON = re.compile(r"(\S+?)\s*+(==|!=|<=|>=|<|>|=)\s*+(\S.*)")
_MEMBERSHIP = re.compile(r"(\S+)\s++in\s*+\{([^{}]*+)\}")
_HEADINGS = ("conditionals:", "forbidden:")
_FORM = "In a .pcs file, write 'name {a, b} [a]', 'name [0, 1] [0.5]' or 'name | other in {a}'."


class Pcs(NamedTuple):
    parameters: list[Parameter]
    rules: list[Expression]
    defaults: dict[str, Any]
    places: dict[str, str]


def is_pcs(lines: list[Line]) -> bool:
    """By the suffix, or by a domain in square or curly brackets, which irace's format lacks."""
    return any(line.path.suffix.lower() == ".pcs" or _START.match(line.text) for line in lines[:1])


def read_pcs(lines: list[Line], digits: int) -> Pcs:
    found: dict[str, Parameter] = {}
    defaults: dict[str, Any] = {}
    places: dict[str, str] = {}
    clauses = []
    for line in lines:
        if line.text.startswith("{") or _CONDITION.fullmatch(line.text):
            clauses.append(line)
        elif line.text.lower() not in _HEADINGS:
            with located(line.place):
                parameter, default = _declared(line.text, digits)
                if parameter.name in found:
                    raise ScenarioError(f"{parameter.name!r} is defined twice.")
            name = parameter.name
            found[name], defaults[name], places[name] = parameter, default, line.place

    is_text = {name: bool(parameter.choices) for name, parameter in found.items()}
    rules = []
    for line in clauses:
        with located(line.place):
            if (match := _CONDITION.fullmatch(line.text)) is None:
                rules.append(Expression(_forbidden(line.text, found), is_text))
                continue
            child, source = _known(match[1], found), _translated(match[2], found)
            # Several lines for one parameter must all hold.
            if child.condition is not None:
                source = f"({child.condition.source}) & ({source})"
            found[child.name] = replace(child, condition=Expression(source, is_text))
    return Pcs(list(found.values()), rules, defaults, places)


def _declared(text: str, digits: int) -> tuple[Parameter, Any]:
    if match := _CHOICES.fullmatch(text):
        name, kind, default = match[1], "o" if match[2] == "ordinal" else "c", match[4].strip()
        choices = tuple(choice.strip() for choice in match[3].split(","))
        choice, count = Counter(choices).most_common(1)[0]
        if "" in choices or count > 1:
            cause = f"the value {excerpt(choice)} twice" if count > 1 else "an empty value"
            raise ScenarioError(f"{name} has {cause}.")
        parameter = Parameter(name, f"-{name} ", kind, choices)
        return parameter, parameter.choice(default)
    if match := _RANGE.fullmatch(text):
        return _numeric(match, digits)
    raise ScenarioError(f"cannot read {excerpt(text)}. {_FORM}")


def _numeric(match: re.Match[str], digits: int) -> tuple[Parameter, Any]:
    name, flags = match[1], match[6] or ""
    whole, log = match[2] == "integer" or "i" in flags, "l" in flags
    numbers = [_number(text) for text in match.group(3, 4, 5)]
    if whole and not all(number.is_integer() for number in numbers):
        raise ScenarioError(f"the bounds and the default of the integer {name} must be whole.")
    low, high, default = (int(x) if whole else round(x, digits) for x in numbers)
    if not whole and not all(map(math.isclose, (low, high), numbers)):
        raise ScenarioError(f"the bounds of {name} have more than {digits} decimals.")
    if not low <= default <= high:
        raise ScenarioError(f"the default of {name} must lie between its lower and upper bound.")
    if log and low <= 0:
        raise ScenarioError(f"the log scale of {name} needs a lower bound above 0.")
    if low == high:
        return Parameter(name, f"-{name} ", "c", (match[5].strip(),)), match[5].strip()
    return Parameter(name, f"-{name} ", "i" if whole else "r", (), low, high, log, digits), default


def _number(text: str) -> float:
    number = as_number(text)
    if number is None or not abs(number) < 1e300:
        raise ScenarioError(f"{excerpt(text.strip())} is not a finite number.")
    return number


def _known(name: str, parameters: Mapping[str, Parameter]) -> Parameter:
    if name not in parameters:
        hint = did_you_mean(name, parameters)
        raise ScenarioError(f"there is no parameter {excerpt(name)}.{hint}")
    return parameters[name]


def _forbidden(text: str, parameters: Mapping[str, Parameter]) -> str:
    if not text.endswith("}"):
        raise ScenarioError("the bracket of the forbidden clause is never closed.")
    # A comma means "and", unless it stands in a set of values.
    return _translated(re.sub(r"(\{[^{}]*+\})|,", lambda m: m[1] or "&&", text[1:-1]), parameters)


def _translated(text: str, parameters: Mapping[str, Parameter]) -> str:
    """Tests joined by `&&` and `||`, with or without brackets, as R."""
    parts = re.split(r"(&&|\|\|)", text)
    for index in range(0, len(parts), 2):
        test = parts[index].strip()
        inner = test.lstrip("( ")
        opening = "(" * test[: len(test) - len(inner)].count("(")
        closing = ""
        while inner.endswith(")") and inner.count(")") > inner.count("("):
            inner, closing = inner[:-1].rstrip(), closing + ")"
        parts[index] = opening + _test(inner, parameters) + closing
    parts[1::2] = [operator[0] for operator in parts[1::2]]
    return " ".join(parts)


def _test(text: str, parameters: Mapping[str, Parameter]) -> str:
    if match := _MEMBERSHIP.fullmatch(text):
        parent = _known(match[1], parameters)
        return _among(parent, [value.strip() for value in match[2].split(",")])
    if (match := _COMPARISON.fullmatch(text)) is None:
        raise ScenarioError(f"cannot read the test {excerpt(text)}. {_FORM}")
    parent, operator, value = _known(match[1], parameters), match[2], match[3]
    operator = "==" if operator == "=" else operator
    if value in parameters and value not in parent.choices:
        pair = parent, parameters[value]
        as_text = operator in ("==", "!=") and all(p.choices for p in pair)
        left, right = (_symbol(p) if as_text else f"as.numeric({_symbol(p)})" for p in pair)
        if not as_text and any(as_number(choice) is None for p in pair for choice in p.choices):
            raise ScenarioError(f"{excerpt(text)} compares values that are not numbers.")
        return f"{left} {operator} {right}"
    if operator in ("==", "!=") or not parent.choices:
        return f"{_symbol(parent)} {operator} {_literal(parent, value)}"
    if parent.kind != "o":
        raise ScenarioError(f"{parent.name} is categorical, so its values have no order.")
    at = parent.choices.index(parent.choice(value))
    levels = {"<": slice(at), "<=": slice(at + 1), ">": slice(at + 1, None), ">=": slice(at, None)}
    return _among(parent, list(parent.choices[levels[operator]]))


def _among(parent: Parameter, values: list[str]) -> str:
    return f"{_symbol(parent)} %in% c({', '.join(_literal(parent, value) for value in values)})"


def _symbol(parameter: Parameter) -> str:
    name = parameter.name
    return name if re.fullmatch(r"[A-Za-z][\w.]*", name) else f"`{name}`"


def _literal(parent: Parameter, value: str) -> str:
    return quote(parent.choice(value)) if parent.choices else repr(_number(value))
