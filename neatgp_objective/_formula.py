"""A tree as a formula: text for people, and an expression for SymPy."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from neatgp_objective._engine.forest import Prefix
from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.kernels import N_FUNCTIONS
from neatgp_objective._primitives import FUNCTIONS, NAME_OF_SYMBOL

T = TypeVar("T")

_SUM, _PRODUCT, _ATOM = range(3)
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def fold(
    prefix: Prefix, inputs: Sequence[T], constant: Callable[[float], T], call: Callable[..., T]
) -> T:
    stack: list[T] = []
    for symbol, value in reversed(prefix):
        if symbol < N_FUNCTIONS:
            name = NAME_OF_SYMBOL[symbol]
            stack.append(call(name, *(stack.pop() for _ in range(FUNCTIONS[name].arity))))
        elif symbol < N_FUNCTIONS + len(inputs):
            stack.append(inputs[symbol - N_FUNCTIONS])
        else:
            stack.append(constant(value))
    return stack.pop()


class _Text(NamedTuple):
    text: str
    binds: int

    def binding(self, at_least: int) -> str:
        return self.text if self.binds >= at_least else f"({self.text})"


def _call_as_text(name: str, a: _Text, b: _Text | None = None) -> _Text:
    if b is None:
        argument = f"abs({a.text})" if name in ("log", "sqrt") else a.text
        if name == "square":
            return _Text(f"{a.binding(_ATOM)}**2", _PRODUCT)
        return _Text(f"{name}({argument})", _ATOM)
    if name not in _OPERATORS:
        first = f"abs({a.text})" if name == "pow" else a.text
        return _Text(f"{name}({first}, {b.text})", _ATOM)
    binds = _SUM if name in ("add", "sub") else _PRODUCT
    return _Text(f"{a.binding(binds)} {_OPERATORS[name]} {b.binding(binds + 1)}", binds)


def quoted(name: str) -> str:
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def number_as_text(value: float) -> str:
    """The shortest text that reads back as exactly this number."""
    return repr(float(value)).removesuffix(".0")


def as_text(prefix: Prefix, names: Sequence[str], X: Floats) -> str:
    """The tree node for node, in infix notation. It shows the protections that ``X`` needs."""

    def constant(value: float) -> tuple[_Text, Any]:
        return _Text(number_as_text(value), _SUM if value < 0 else _ATOM), np.float64(value)

    def call(name: str, *arguments: tuple[_Text, Any]) -> tuple[_Text, Any]:
        texts, values = [text for text, _ in arguments], [value for _, value in arguments]
        k = int(name == "div")
        if name in ("div", "log", "pow"):
            needed = (values[k] == 0) & (values[-1] < 0 if name == "pow" else True)
            if np.any(needed):
                condition = f"({texts[k].text} == 0)"
                condition += f" * ({texts[1].text} < 0)" if name == "pow" else ""
                texts[k] = _Text(f"{texts[k].text} + {condition}", _SUM)
        return _call_as_text(name, *texts), FUNCTIONS[name].numpy(*values)

    inputs = [(_Text(quoted(name), _ATOM), x) for name, x in zip(names, X.T, strict=True)]
    with np.errstate(all="ignore"):
        return fold(prefix, inputs, constant, call)[0].text


def as_sympy(prefix: Prefix, names: Sequence[str], protected: bool) -> Any:
    try:
        import sympy
    except ImportError as error:
        raise ImportError("A SymPy expression needs SymPy: pip install sympy") from error

    def size(x: Any) -> Any:
        # Left to itself, SymPy would split a symbol into real and imaginary parts.
        return sympy.Abs(x, evaluate=bool(x.is_number))

    def unless_zero(x: Any) -> Any:
        """``x``, or 1 where it is 0: the protection of both division and the logarithm."""
        if x.is_number:
            return sympy.S.One if x.is_zero else x
        # 0 ** |x| is 1 at 0 and 0 elsewhere. Nested Piecewise conditions take exponential time.
        return x + sympy.Pow(0, size(x), evaluate=False) if protected else x

    def power(a: Any, b: Any) -> Any:
        if b.is_number:
            return size(unless_zero(a) if b < 0 else a) ** b
        if not protected:
            return size(a) ** b
        at_zero = sympy.Pow(0, size(a), evaluate=False) * sympy.Heaviside(-b, 0)
        return (size(a) + at_zero) ** b

    functions: dict[str, Callable[..., Any]] = {
        "add": lambda a, b: a + b,
        "sub": lambda a, b: a - b,
        "mul": lambda a, b: a * b,
        "div": lambda a, b: a / unless_zero(b),
        "log": lambda a: sympy.log(size(unless_zero(a))),
        "sqrt": lambda a: sympy.sqrt(size(a)),
        "square": lambda a: a**2,
        "abs": size,
        "min": lambda a, b: sympy.Min(a, b, evaluate=False),
        "max": lambda a, b: sympy.Max(a, b, evaluate=False),
        "pow": power,
    }

    def call(name: str, *arguments: Any) -> Any:
        return (functions.get(name) or getattr(sympy, name))(*arguments)

    inputs = [sympy.Symbol(name) for name in names]
    return fold(prefix, inputs, lambda value: sympy.Float(value, 17), call)
