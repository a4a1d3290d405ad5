"""Reading the `.pcs` files of ParamILS, SMAC and AClib, in their old and their new syntax.

ConfigSpace's readers are deprecated, and pass over some lines that they do not understand.
Conditions and forbidden clauses become R expressions, so one evaluator serves both formats.
"""

import json
import math
import operator
import re
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from optuna_race.scenario._r.expression import Expression
from optuna_race.scenario._r.scalars import as_number, exact_integer
from optuna_race.scenario._space import Parameter
from optuna_race.scenario._text import QUOTED, Line, ScenarioError, did_you_mean, excerpt, located

_NAME = r"([^\s\[\]{}|,\"'`()=]++)"
_DEFAULT = r"\s*+\[([^\[\]]*+)\]"
_CHOICES = re.compile(rf"{_NAME}\s*+(categorical|ordinal)?\s*+\{{([^{{}}]*+)\}}{_DEFAULT}")
_RANGE = re.compile(
    rf"{_NAME}\s*+(real|integer)?\s*+\[([^\[\],]*+),([^\[\],]*+)\]{_DEFAULT}\s*+(log|il|li|i|l)?"
)
_START = re.compile(rf"{_NAME}\s*+(?:categorical|ordinal|real|integer)?\s*+[\[{{]")
_CONDITION = re.compile(rf"{_NAME}\s*+\|(?!\|)(.+)")
_COMPARISON = re.compile(r"(.*?[^\s])\s*+(==|!=|<=|>=|<|>|=)\s*+(\S.*)")
_MEMBERSHIP = re.compile(r"(\S+)\s++in\s*+\{([^{}]*+)\}")
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_TERM = (
    r"\s*+(?:({names})(?![\w.])|([\d.]++(?:[eE][-+]?\d++)?|[-+*/^%()])|([A-Za-z]\w*+)(?=\s*+\())"
)
_R_NAMES = {"%": "%%", "ceil": "ceiling"}
_HEADINGS = ("conditionals:", "forbidden:")
_FORM = "In a .pcs file, write 'name {a, b} [a]', 'name [0, 1] [0.5]' or 'name | other in {a}'."


class Pcs(NamedTuple):
    parameters: list[Parameter]
    rules: list[Expression]
    defaults: dict[str, Any]
    places: dict[str, str]


def is_pcs(lines: list[Line]) -> bool:
    """By a domain in square or curly brackets, which irace's format lacks, whatever the suffix."""
    return any(_START.match(line.text) for line in lines)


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
        # A value is one word, whatever it holds, unless it has quotes of its own.
        special = (
            c for c in choices if re.search(r"""[\s"'\\]""", c) and not re.fullmatch(QUOTED, c)
        )
        quoted = {choice: shlex.quote(choice) for choice in special}
        parameter = Parameter(name, f"-{name} ", kind, choices, single_quoted=quoted)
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
    low, high, default = (
        exact_integer(text) if whole else round(_number(text), digits)
        for text in match.group(3, 4, 5)
    )
    if not whole and not all(map(math.isclose, (low, high), numbers)):
        raise ScenarioError(f"the bounds of {name} have more than {digits} decimals.")
    if not low <= default <= high:
        raise ScenarioError(f"the default of {name} must lie between its lower and upper bound.")
    if log and low <= 0:
        raise ScenarioError(f"the log scale of {name} needs a lower bound above 0.")
    if low == high:
        return Parameter(name, f"-{name} ", "c", (match[5].strip(),)), match[5].strip()
    parameter = Parameter(name, f"-{name} ", "i" if whole else "r", (), low, high, log, digits)
    return replace(parameter, default=default), default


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
        values = [value.strip() for value in match[2].split(",")]
        return _among(_known(match[1], parameters), values)
    if (match := _COMPARISON.fullmatch(text)) is None:
        raise ScenarioError(f"cannot read the test {excerpt(text)}. {_FORM}")
    left, sign, right = match[1], "==" if match[2] == "=" else match[2], match[3]
    if left not in parameters and right in parameters and left in parameters[right].choices:
        left, sign, right = right, sign.translate(str.maketrans("<>", "><")), left
    parent, other = parameters.get(left), parameters.get(right)
    if (
        parent is not None
        and parent.choices
        and other
        and other.choices
        and right not in parent.choices
    ):
        return _between_choices(parent, sign, other)
    is_formula = other is not None or (
        re.search(r"\w.*[-+*/^%(]", right) and as_number(right) is None
    )
    if parent is None or (is_formula and right not in parent.choices):
        return f"{_formula(left, parameters)} {sign} {_formula(right, parameters)}"
    if sign not in _ORDER or not parent.choices:
        return f"{_symbol(parent)} {sign} {_literal(parent, right)}"
    if _is_numeric(parent) and (parent.kind == "c" or right not in parent.choices):
        return f"{_formula(left, parameters)} {sign} {_number(right)!r}"
    at = _levels(parent).index(parent.choice(right))
    return _among(parent, [c for n, c in enumerate(parent.choices) if _ORDER[sign](n, at)])


def _between_choices(left: Parameter, sign: str, right: Parameter) -> str:
    if sign not in _ORDER:
        return f"{_symbol(left)} {sign} {_symbol(right)}"
    if _is_numeric(left) and _is_numeric(right):
        return f"as.numeric({_symbol(left)}) {sign} as.numeric({_symbol(right)})"
    few, all_ = sorted(map(_levels, (left, right)), key=len)
    if few != tuple(level for level in all_ if level in few):
        raise ScenarioError(f"the values of {left.name} and {right.name} have no common order.")
    return f"{_position(left, all_)} {sign} {_position(right, all_)}"


def _formula(text: str, parameters: Mapping[str, Parameter]) -> str:
    """Arithmetic as R. Names may hold operators, so the longest that fits is taken."""
    names = sorted((name for name in parameters if name in text), key=len, reverse=True)
    term = re.compile(_TERM.format(names="|".join(map(re.escape, names)) or "(?!)"))
    words, at = [], 0
    while at < len(text):
        if (match := term.match(text, at)) is None:
            _known(re.split(r"[\s+*/^%()]", text[at:].strip())[0], parameters)
            raise ScenarioError(f"cannot read {excerpt(text)}. {_FORM}")
        name, word, at = match[1], match[2] or match[3], match.end()
        if name is None:
            words.append(_R_NAMES.get(word, word))
        elif _is_numeric(parameter := parameters[name]):
            words.append(f"as.numeric({_symbol(parameter)})")
        else:
            words.append(_position(parameter, _levels(parameter)))
    return " ".join(words)


def _is_numeric(parameter: Parameter) -> bool:
    return all(as_number(choice) is not None for choice in parameter.choices)


def _levels(parameter: Parameter) -> tuple[str, ...]:
    if parameter.kind != "o":
        raise ScenarioError(f"{parameter.name} is categorical, so its values have no order.")
    return parameter.choices


def _position(parameter: Parameter, levels: tuple[str, ...]) -> str:
    """From 0, and NA if the parameter is inactive."""
    symbol = _symbol(parameter)
    terms = (
        f"{levels.index(c)} * ({symbol} == {_literal(parameter, c)})" for c in parameter.choices
    )
    return f"({' + '.join(terms)})"


def _among(parent: Parameter, values: list[str]) -> str:
    return f"{_symbol(parent)} %in% c({', '.join(_literal(parent, value) for value in values)})"


def _symbol(parameter: Parameter) -> str:
    name = parameter.name
    return name if re.fullmatch(r"[A-Za-z][\w.]*", name) else f"`{name}`"


def _literal(parent: Parameter, value: str) -> str:
    return (
        json.dumps(parent.choice(value), ensure_ascii=False)
        if parent.choices
        else repr(_number(value))
    )
