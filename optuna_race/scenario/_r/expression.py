"""Conditions, forbidden rules and bounds: a parsed R expression as a function of a configuration.

Whether a term is text is known before any value is, so R's run-time errors (arithmetic on a
categorical, say) are found when the file is read.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from optuna_race.scenario._r import scalars
from optuna_race.scenario._r.scalars import Value
from optuna_race.scenario._r.syntax import Syntax, branches, parse, tokens
from optuna_race.scenario._text import ScenarioError, did_you_mean, excerpt

Values = Mapping[str, Any]

CONSTANTS: dict[str, Value] = {
    "TRUE": True,
    "T": True,
    "FALSE": False,
    "F": False,
    "NA": None,
    "NaN": None,
    "Inf": math.inf,
    "pi": math.pi,
}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC = {
    "+": scalars.numeric(operator.add, keeps_type=True),
    "-": scalars.numeric(operator.sub, keeps_type=True),
    "*": scalars.numeric(operator.mul, keeps_type=True),
    "/": scalars.numeric(scalars.divide),
    "%%": scalars.numeric(operator.mod, keeps_type=True),
    "%/%": scalars.numeric(lambda a, b: a // b if b else scalars.divide(a, b), keeps_type=True),
}


class _Function(NamedTuple):
    apply: Callable[..., Value]
    most_arguments: float = 1
    least_arguments: int = 1
    takes_text: bool = False


FUNCTIONS = {
    "as.numeric": _Function(scalars.as_number, takes_text=True),
    "as.double": _Function(scalars.as_number, takes_text=True),
    "as.integer": _Function(scalars.as_integer, takes_text=True),
    "as.logical": _Function(scalars.as_logical, takes_text=True),
    "as.character": _Function(scalars.as_string, takes_text=True),
    "is.na": _Function(lambda x: x is None, takes_text=True),
    "isTRUE": _Function(lambda x: x is True, takes_text=True),
    "xor": _Function(scalars.exactly_one, 2, 2),
    "any": _Function(scalars.any_true, math.inf),
    "all": _Function(scalars.all_true, math.inf),
    "ifelse": _Function(lambda test, a, b: None if test is None else a if test else b, 3, 3),
    "min": _Function(scalars.numeric(lambda *x: min(x), keeps_type=True), math.inf),
    "max": _Function(scalars.numeric(lambda *x: max(x), keeps_type=True), math.inf),
    "sum": _Function(scalars.numeric(lambda *x: math.fsum(x), keeps_type=True), math.inf),
    "abs": _Function(scalars.numeric(abs, keeps_type=True)),
    **{
        name: _Function(scalars.numeric(getattr(math, name)))
        for name in (
            "sqrt",
            "exp",
            "sin",
            "cos",
            "tan",
            "asin",
            "acos",
            "atan",
            "sinh",
            "cosh",
            "tanh",
        )
    },
    "log": _Function(scalars.numeric(scalars.log), 2),
    "log2": _Function(scalars.numeric(lambda x: scalars.log(x, 2))),
    "log10": _Function(scalars.numeric(lambda x: scalars.log(x, 10))),
    "round": _Function(scalars.numeric(lambda x, digits=0: round(x, int(digits))), 2),
    "floor": _Function(scalars.numeric(scalars.whole(math.floor))),
    "ceiling": _Function(scalars.numeric(scalars.whole(math.ceil))),
    "trunc": _Function(scalars.numeric(scalars.whole(math.trunc))),
}


class _Term(NamedTuple):
    evaluate: Callable[[Values], Any]
    is_text: bool = False
    is_constant: bool = False


class Expression:
    """A numeric or logical R expression. `evaluate(values)` gives `None` for NA.

    `is_text` maps each parameter's name to whether its values are strings.
    """

    def __init__(self, source: str, is_text: Mapping[str, bool]) -> None:
        compiler = _Compiler(is_text)
        self.source = source
        self.evaluate = compiler.non_text(parse(source), excerpt(source)).evaluate
        self._is_text = compiler.used
        self.names = tuple(compiler.used)

    @property
    def canonical(self) -> str:
        """The source, whatever its spaces and its kind of quotes."""
        return "".join(self.source.replace("'", '"').split())

    def __reduce__(self) -> tuple[type[Expression], tuple[str, dict[str, bool]]]:
        return Expression, (self.source, self._is_text)

    def __repr__(self) -> str:
        return f"Expression({self.source!r})"


class Known(Syntax):
    """A part of an expression whose value is known already."""

    def __init__(self, value: Value) -> None:
        super().__init__("known", [])
        self.value = value


def constant(tree: Syntax) -> Value:
    """The value of an expression that names no parameter."""
    value: Value = _Compiler({}).term(tree).evaluate({})
    return value


def span(tree: Syntax) -> range:
    """The whole numbers of `a:b`, in R's order."""
    first, last = (scalars.as_number(constant(end)) for end in branches(tree))
    if first is None or last is None or any(scalars.as_integer(x) != x for x in (first, last)):
        raise ScenarioError("both ends of 'a:b' must be whole numbers.")
    step = 1 if last >= first else -1
    return range(int(first), int(last) + step, step)


def _literal(value: Value, is_text: bool = False) -> _Term:
    return _Term(lambda values: value, is_text, is_constant=True)


def _applied(function: Callable[..., Value], *terms: _Term, is_text: bool = False) -> _Term:
    parts = [term.evaluate for term in terms]
    if all(term.is_constant for term in terms):
        return _literal(function(*(part({}) for part in parts)), is_text)
    if len(parts) == 1:
        (only,) = parts
        return _Term(lambda values: function(only(values)), is_text)
    if len(parts) == 2:
        left, right = parts
        return _Term(lambda values: function(left(values), right(values)), is_text)
    return _Term(lambda values: function(*[part(values) for part in parts]), is_text)


def _compared_text(term: _Term) -> _Term:
    return _applied(_bare if term.is_text else scalars.as_string, term, is_text=True)


def _bare(text: str | None) -> str | None:
    """To irace a value's single quotes are part of it, so its conditions may repeat them."""
    return text[1:-1] if text and len(text) > 1 and text[0] == text[-1] == "'" else text


def _sort_key(text: str | None) -> Any:
    return None if text is None else scalars.collation(text)


def _in_span(value: Value, numbers: range) -> bool:
    whole = scalars.as_integer(value)
    exact = str(whole) if isinstance(value, str) else whole
    return whole is not None and exact == value and whole in numbers


class _Compiler:
    """One method for each kind of node in the grammar."""

    def __init__(self, is_text: Mapping[str, bool]) -> None:
        self._is_text = is_text
        self.used: dict[str, bool] = {}

    def term(self, tree: Syntax) -> _Term:
        compiled: _Term = getattr(self, f"_{tree.data}")(tree)
        return compiled

    def non_text(self, tree: Syntax, user: str) -> _Term:
        term = self.term(tree)
        if term.is_text:
            name = tokens(tree)[0] if tree.data == "name" else "..."
            raise ScenarioError(
                f"{user} needs a number or a truth value, but gets text. Categorical and ordinal "
                f"values are text: compare them with '==', or write as.numeric({name})."
            )
        return term

    def _operands(self, tree: Syntax, user: str) -> list[_Term]:
        return [self.non_text(branch, user) for branch in branches(tree)]

    def _number(self, tree: Syntax) -> _Term:
        (text,) = tokens(tree)
        number = scalars.as_number(text.removesuffix("L"))
        is_integer = text.endswith("L") and scalars.as_integer(number) == number
        return _literal(scalars.as_integer(number) if is_integer else number)

    def _string(self, tree: Syntax) -> _Term:
        return _literal(scalars.string_value(tokens(tree)[0]), is_text=True)

    def _known(self, tree: Known) -> _Term:
        return _literal(tree.value, is_text=isinstance(tree.value, str))

    def _named(self, tree: Syntax) -> _Term:
        raise ScenarioError(f"'{tokens(tree)[0]} =' is not expected here. Compare with '=='.")

    def _name(self, tree: Syntax) -> _Term:
        name = tokens(tree)[0].strip("`")
        if name in self._is_text:
            self.used[name] = self._is_text[name]
            return _Term(lambda values: values.get(name), self._is_text[name])
        if name in CONSTANTS:
            return _literal(CONSTANTS[name])
        hint = did_you_mean(name, self._is_text) or " If it is a value, put it in quotes."
        raise ScenarioError(f"there is no parameter {excerpt(name)}.{hint}")

    def _group(self, tree: Syntax) -> _Term:
        return self.term(branches(tree)[0])

    def _either(self, tree: Syntax) -> _Term:
        return _applied(scalars.any_true, *self._operands(tree, "'|'"))

    def _both(self, tree: Syntax) -> _Term:
        return _applied(scalars.all_true, *self._operands(tree, "'&'"))

    def _negation(self, tree: Syntax) -> _Term:
        return _applied(scalars.negation, *self._operands(tree, "'!'"))

    def _comparison(self, tree: Syntax) -> _Term:
        compare = _COMPARISONS[tokens(tree)[0]]
        sides = [self.term(branch) for branch in branches(tree)]
        if any(side.is_text for side in sides):
            sides = [_compared_text(side) for side in sides]
            if compare not in (operator.eq, operator.ne):
                sides = [_applied(_sort_key, side) for side in sides]
        return _applied(lambda a, b: None if a is None or b is None else compare(a, b), *sides)

    def _sum(self, tree: Syntax) -> _Term:
        steps = [_ARITHMETIC[symbol] for symbol in tokens(tree)]

        def fold(result: Value, *rest: Value) -> Value:
            for step, value in zip(steps, rest, strict=True):
                result = step(result, value)
            return result

        return _applied(fold, *self._operands(tree, repr(tokens(tree)[0])))

    _product = _sum

    def _signed(self, tree: Syntax) -> _Term:
        (sign,) = tokens(tree)
        return _applied(_ARITHMETIC[sign], _literal(0), *self._operands(tree, repr(sign)))

    def _power(self, tree: Syntax) -> _Term:
        return _applied(scalars.numeric(scalars.power), *self._operands(tree, "'^'"))

    def _special(self, tree: Syntax) -> _Term:
        *before, last = tokens(tree)
        if "%in%" in before:
            raise ScenarioError("put brackets around the '%in%' test that comes first.")
        if last != "%in%":
            return self._sum(tree)
        left = Syntax("sum", tree.children[:-2]) if before else branches(tree)[0]
        return self._membership(self.term(left), branches(tree)[-1])

    def _membership(self, needle: _Term, table: Syntax) -> _Term:
        elements = _elements(table)
        spans = [span(element) for element in elements if element.data == "span"]
        members = [self.term(element) for element in elements if element.data != "span"]
        if needle.is_text or any(member.is_text for member in members):
            needle, members = _compared_text(needle), [*map(_compared_text, members)]
        known = frozenset(member.evaluate({}) for member in members if member.is_constant)
        varying = [member for member in members if not member.is_constant]
        if not spans and not varying:
            return _applied(known.__contains__, needle)

        def contains(value: Value, *others: Value) -> bool:
            return value in known or value in others or any(_in_span(value, s) for s in spans)

        return _applied(contains, needle, *varying)

    def _span(self, tree: Syntax) -> _Term:
        raise ScenarioError("several values can only follow '%in%', as in: x %in% c(1, 2).")

    def _call(self, tree: Syntax) -> _Term:
        (name,) = tokens(tree)
        if name == "c":
            return self._group(tree) if len(branches(tree)) == 1 else self._span(tree)
        if name not in FUNCTIONS:
            hint = did_you_mean(name, FUNCTIONS) or f" These are: {', '.join(FUNCTIONS)}."
            raise ScenarioError(f"{excerpt(name)} is not one of the supported functions.{hint}")
        function = FUNCTIONS[name]
        arguments = branches(tree)
        if function.most_arguments == math.inf:  # min(c(a, b)) is min(a, b).
            arguments = [element for argument in arguments for element in _elements(argument)]
        if not function.least_arguments <= len(arguments) <= function.most_arguments:
            raise ScenarioError(f"{name}() cannot take {len(arguments)} arguments.")
        terms = [
            self.term(argument) if function.takes_text else self.non_text(argument, f"{name}()")
            for argument in arguments
        ]
        return _applied(function.apply, *terms, is_text=name == "as.character")


def _elements(tree: Syntax) -> list[Syntax]:
    """What `c(...)` lists, flattened; anything else is a list of one."""
    if tree.data == "group" or (tree.data == "call" and tokens(tree) == ["c"]):
        return [element for branch in branches(tree) for element in _elements(branch)]
    return [tree]
