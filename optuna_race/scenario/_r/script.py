"""The values in a scenario file: vectors made of literals, variables and a few pure functions."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from lark import Token

from optuna_race.scenario._r.expression import CONSTANTS, FUNCTIONS, Known, constant, span
from optuna_race.scenario._r.scalars import Value, as_integer, as_number, as_string, of_one_type
from optuna_race.scenario._r.syntax import Syntax, branches, tokens
from optuna_race.scenario._text import MAX_LIST_BYTES, ScenarioError, did_you_mean, excerpt

MAX_VALUES = 100_000

Vector = list[Value]

_FORMAT = re.compile(r"(%%|%[-+ 0]*\d{0,2}(?:\.\d{1,2})?[disfeg])")
_ON_TEXT: dict[str, Callable[[str], str]] = {
    "basename": lambda path: os.path.basename(path.rstrip("/")),
    "dirname": lambda path: os.path.dirname(path.rstrip("/") or path) or ".",
    "path.expand": os.path.expanduser,
    "tolower": str.lower,
    "toupper": str.upper,
}
# For each function that takes any, the names of its arguments in R's order.
_POSITIONAL = {
    "seq": ("from", "to", "by"),
    "rep": ("x", "times"),
    "Sys.getenv": ("x", "unset"),
    "normalizePath": ("path", "winslash", "mustWork"),
    "source": ("file", "local", "chdir"),
}
_SEPARATORS = {"paste": " ", "paste0": "", "file.path": "/"}
_OPTIONAL = {"paste": ("sep", "collapse"), "paste0": ("collapse",), "file.path": ("fsep",)}


class NeedsR(ScenarioError):
    """A call of a function that is not known here."""


class Script:
    """The variables assigned so far. `folder` is what R's working directory would be."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.variables: dict[str, Vector] = {}
        self.used: set[str] = set()
        self.environment: dict[str, str] = {}
        """The variables that `Sys.getenv` has read."""

    def evaluate(self, tree: Syntax) -> Vector:
        if tree.data == "name":
            return self._variable(tokens(tree)[0].strip("`"))
        if tree.data == "call":
            return self._call(tree)
        if tree.data == "span":
            ends = [Known(single(self.evaluate(end), "':'")) for end in branches(tree)]
            return _limited(iter(span(Syntax("span", [*ends]))))
        if "%in%" in tokens(tree) and tree.data == "special":
            raise NeedsR("'%in%' is only for conditions.")
        return self._elementwise(tree)

    def named_arguments(self, tree: Syntax) -> dict[str, Value]:
        """The single values that a call gives to a function with a fixed list of arguments."""
        name = tokens(tree)[0]
        return {key: single(value, f"{name}()") for key, value in self._matched(tree).items()}

    def _variable(self, name: str) -> Vector:
        if name in self.variables:
            self.used.add(name)
            return self.variables[name]
        if name == "NULL":
            return []
        if name in CONSTANTS:
            return [CONSTANTS[name]]
        hint = did_you_mean(name, self.variables)
        raise ScenarioError(f"no variable {excerpt(name)} is set above.{hint}")

    def _elementwise(self, tree: Syntax) -> Vector:
        def with_values(row: list[Value]) -> Value:
            return constant(Syntax(tree.data, [*operators, *map(Known, row)]))

        operators = [child for child in tree.children if isinstance(child, Token)]
        operands = [self.evaluate(branch) for branch in branches(tree)]
        return _limited(map(with_values, _recycled(operands))) if operands else [constant(tree)]

    def _call(self, tree: Syntax) -> Vector:
        (name,) = tokens(tree)
        if name in _SEPARATORS:
            return self._paste(tree)
        if name == "rep":
            given = self._matched(tree)
            times = as_integer(single(given.get("times", [1]), "rep()")) or 0
            return _limited(x for _ in range(times * bool(given["x"])) for x in given["x"])
        if name in ("seq", "Sys.getenv", "normalizePath"):
            return self._fixed_call(name, self.named_arguments(tree))
        if name not in (*_ON_TEXT, *FUNCTIONS, "c", "sprintf", "getwd"):
            raise NeedsR(f"{excerpt(name)} is not one of the supported functions.")
        arguments = self._arguments(tree, ())[0]
        values = _limited(value for argument in arguments for value in argument)
        if name == "c":
            return of_one_type(values)
        if name == "getwd":
            return [str(self.folder)]
        if name == "sprintf":
            return _limited(map(_formatted, _recycled(arguments)))
        if name in _ON_TEXT:
            return [_ON_TEXT[name](_text(value)) for value in values]
        if name in ("min", "max", "sum", "any", "all"):
            return [constant(Syntax("call", [tree.children[0], *map(Known, values)]))]
        if name == "ifelse" and len(arguments) == 3:
            rows = list(_recycled(arguments))[: len(arguments[0])]
            return of_one_type([None if test is None else a if test else b for test, a, b in rows])
        return self._elementwise(tree)

    def _fixed_call(self, name: str, given: Mapping[str, Value]) -> Vector:
        if name == "Sys.getenv":
            if (value := os.environ.get(variable := _text(given["x"]))) is None:
                return [given.get("unset", "")]
            self.environment[variable] = value
            return [value]
        if name == "normalizePath":
            return [os.path.realpath(self.folder / os.path.expanduser(_text(given["path"])))]
        first, last = (given["from"], given["to"]) if "to" in given else (1, given["from"])
        numbers = span(Syntax("span", [Known(first), Known(last)]))
        if "by" not in given:
            return _limited(iter(numbers))
        step = as_integer(given["by"])
        if not step or step != given["by"] or (step * numbers.step < 0 and len(numbers) > 1):
            raise ScenarioError("seq() needs a whole step that leads to its end.")
        is_integer = isinstance(first, int) and isinstance(given["by"], int)
        return _limited(map(int if is_integer else float, numbers[:: abs(step)]))

    def _paste(self, tree: Syntax) -> Vector:
        (name,) = tokens(tree)
        parts, named = self._arguments(tree, _OPTIONAL[name])
        given = {key: _text(single(value, key)) for key, value in named.items() if value}
        separator = given.get("sep", given.get("fsep", _SEPARATORS[name]))
        if name != "file.path" and any(parts):
            parts = [part or [""] for part in parts]
        texts = _limited(_joined(separator, row) for row in _recycled(parts))
        return [_joined(given["collapse"], texts)] if "collapse" in given else texts

    def _matched(self, tree: Syntax) -> dict[str, Vector]:
        (name,) = tokens(tree)
        unnamed, named = self._arguments(tree, _POSITIONAL[name])
        free = [key for key in _POSITIONAL[name] if key not in named]
        given = named | dict(zip(free, unnamed, strict=False))
        if len(unnamed) > len(free) or _POSITIONAL[name][0] not in given:
            raise ScenarioError(f"{name}() takes the arguments {', '.join(_POSITIONAL[name])}.")
        return given

    def _arguments(
        self, tree: Syntax, names: tuple[str, ...]
    ) -> tuple[list[Vector], dict[str, Vector]]:
        unnamed, named = [], {}
        for argument in branches(tree):
            if argument.data != "named":
                unnamed.append(self.evaluate(argument))
            elif (key := tokens(argument)[0]) in names:
                named[key] = self.evaluate(branches(argument)[0])
            else:
                raise NeedsR(f"{tokens(tree)[0]}() has no argument {excerpt(key)} here.")
        return unnamed, named


def single(vector: Vector, user: str) -> Value:
    if len(vector) != 1:
        raise ScenarioError(f"{user} takes one value, not {len(vector)}.")
    return vector[0]


def _recycled(vectors: list[Vector]) -> Iterator[list[Value]]:
    """R repeats the shorter vectors, and an empty one leaves nothing."""
    length = max(map(len, vectors)) if vectors and all(vectors) else 0
    return ([vector[index % len(vector)] for vector in vectors] for index in range(length))


def _limited(values: Iterator[Value]) -> Vector:
    vector, size = [], 0
    for value in values:
        vector.append(value)
        size += len(value) if isinstance(value, str) else 0
        if len(vector) > MAX_VALUES:
            raise ScenarioError(f"more than the limit of {MAX_VALUES} values.")
        _check_size(size)
    return vector


def _check_size(n_characters: int) -> None:
    if n_characters > MAX_LIST_BYTES:
        raise ScenarioError(f"more text than the limit of {MAX_LIST_BYTES // 2**20} MiB.")


def _joined(separator: str, values: Vector) -> str:
    texts = [_text(value) for value in values]
    _check_size(sum(map(len, texts)) + len(separator) * len(texts))
    return separator.join(texts)


def _text(value: Value) -> str:
    text = as_string(value)
    return "NA" if text is None else text


def _formatted(row: list[Value]) -> str:
    pieces, values = _FORMAT.split(_text(row[0])), row[1:]
    if any("%" in piece for piece in pieces[::2]):
        raise ScenarioError("sprintf() knows only the formats %s, %d, %f, %e and %g.")
    for index in range(1, len(pieces), 2):
        if pieces[index] == "%%":
            pieces[index] = "%"
        elif not values:
            raise ScenarioError("sprintf() has more formats than values.")
        else:
            pieces[index] = _filled(pieces[index], values.pop(0))
    return _joined("", [*pieces])


def _filled(form: str, value: Value) -> str:
    if form.endswith("s"):
        return form % _text(value)
    number = None if isinstance(value, str) else as_number(value)
    if number is None or (form[-1] in "di" and as_integer(number) != number):
        raise ScenarioError(f"the format {form} does not suit {excerpt(_text(value))}.")
    return form % number
