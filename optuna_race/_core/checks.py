"""Checks on users' arguments, with the bad value in the message."""

from numbers import Integral, Real


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be an integer of at least {minimum}, but is {value!r}.")


def check_optional_count(name: str, value: object, minimum: int = 1) -> None:
    if value is not None:
        check_count(name, value, minimum)


def check_optional_positive(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Real) and float(value) > 0):
        raise ValueError(f"`{name}` must be a positive number, but is {value!r}.")


def check_confidence(confidence: object) -> None:
    if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
        raise ValueError(
            f"`confidence` must lie between 0 and 1, such as 0.95, but is {confidence!r}."
        )
