"""R's rules for single values. `None` is NA; an `int` is R's integer and a `float` its double."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from optuna_race.scenario._text import ScenarioError, excerpt, unquote

Value = str | float | None

_DECIMAL = re.compile(r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|inf(?:inity)?)", re.I | re.A)
_HEXADECIMAL = re.compile(r"[-+]?0x[\da-f]{1,16}(?:\.[\da-f]*+)?(?:p[-+]?\d{1,2})?", re.I | re.A)
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(
    rf"\\(?:([0-7]{{1,3}})|x({_HEX}{{1,2}})|(u{_HEX}{{1,4}}|U{_HEX}{{1,8}}|[uU]\{{{_HEX}{{1,8}}\}})"
    r"""|([abfnrtv\\"'` ]))"""
)
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_TRUTH = dict.fromkeys(("TRUE", "true", "True", "T"), True) | dict.fromkeys(
    ("FALSE", "false", "False", "F"), False
)


def as_number(value: Value) -> float | None:
    if isinstance(value, str) and _HEXADECIMAL.fullmatch(value.strip()):
        return float.fromhex(value)
    if isinstance(value, str):
        return float(value) if _DECIMAL.fullmatch(value.strip()) else None
    return None if value is None else float(value)


def as_integer(value: Value) -> int | None:
    number = as_number(value)
    return int(number) if number is not None and abs(number) < 2**31 else None


def exact_integer(text: str) -> int:
    """Of a whole number that `as_number` reads, without its rounding beyond 2^53."""
    return int(Decimal(text.strip()) if _DECIMAL.fullmatch(text.strip()) else float.fromhex(text))


def as_logical(value: Value) -> bool | None:
    if isinstance(value, str):
        return _TRUTH.get(value)
    return None if value is None else bool(value)


def as_string(value: Value) -> str | None:
    """R's `as.character`, which decides what `"100000" == 100000` means (it is false)."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(value).upper()
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value:.14e}".split("e")
    scientific = f"{mantissa.rstrip('0').rstrip('.')}e{exponent}"
    return min(plain_number(value), scientific, key=len)


def of_one_type(values: list[Value]) -> list[Value]:
    """A vector has the widest type among its values."""
    types = set(map(type, values))
    for kind, convert in ((str, as_string), (float, as_number), (int, as_integer)):
        if kind in types:
            return [*map(convert, values)]
    return values


def string_value(literal: str) -> str:
    """A string that R would refuse, such as a Windows path, keeps its backslashes."""

    def letter(match: re.Match[str]) -> str:
        octal, byte, code, other = match.groups()
        if other or code:
            return _CONTROLS.get(other, other) if other else chr(int(code.strip("uU{}"), 16))
        return bytes([int(octal, 8) if octal else int(byte, 16)]).decode(errors="surrogateescape")

    if "\\" in _ESCAPE.sub("", literal):
        return unquote(literal)
    try:
        text = _ESCAPE.sub(letter, literal[1:-1])
        return text.encode(errors="surrogateescape").decode(errors="surrogateescape")
    except ValueError:
        raise ScenarioError(f"{excerpt(literal)} has an escape that is no character.") from None


def collation(text: str) -> tuple[list[tuple[int, str]], str]:
    """A key for R's order of strings: punctuation, digits, then letters, with case as tie-break."""
    ranks = [(_PUNCTUATION.find(c) % (len(_PUNCTUATION) + 1), c) for c in text.lower()]
    return ranks, text.swapcase()


def plain_number(value: float) -> str:
    """Up to 15 significant digits and never an exponent, as a runner gets its numbers."""
    text = f"{value + 0:.15g}"  # Adding zero turns -0.0 into 0.0.
    return f"{Decimal(text):f}" if "e" in text else text


def numeric(function: Callable[..., Any], keeps_type: bool = False) -> Callable[..., float | None]:
    """NA for an NA argument or an undefined result. With `keeps_type`, integers give one."""

    def apply(*arguments: Value) -> float | None:
        if None in arguments:
            return None
        try:
            result = float(function(*map(as_number, arguments)))
        except (ValueError, ZeroDivisionError):
            return None
        except OverflowError:
            return math.inf
        # Beyond 32 bits R has only NA, where a .pcs file's integers go on.
        if keeps_type and abs(result) < 2**31 and all(isinstance(x, int) for x in arguments):
            return int(result)
        return None if math.isnan(result) else result

    return apply


def divide(a: float, b: float) -> float:
    return a / b if b else a * math.inf


def power(a: float, b: float) -> float:
    return math.inf if a == 0 and b < 0 else math.pow(a, b)


def log(x: float, base: float = math.e) -> float:
    if x == 0:
        return -math.inf
    # The dedicated functions are exact on powers of their base, as R is.
    exact = {2.0: math.log2, 10.0: math.log10}.get(base)
    return exact(x) if exact else math.log(x, base)


def whole(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: function(x) if math.isfinite(x) else x


def any_true(*values: Value) -> bool | None:
    return True if any(values) else None if None in values else False


def all_true(*values: Value) -> bool | None:
    return False if 0 in values else None if None in values else True


def negation(value: Value) -> bool | None:
    return None if value is None else not value


def exactly_one(a: Value, b: Value) -> bool | None:
    return None if a is None or b is None else bool(a) != bool(b)
