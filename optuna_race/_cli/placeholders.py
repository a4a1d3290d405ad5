"""A command line whose words hold placeholders, and the search space that they make."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from optuna_race.scenario._r.scalars import plain_number
from optuna_race.scenario._text import did_you_mean

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

# Other braces are text, such as JSON's, those of awk '{print $1}' and those of ${HOME}.
_BODY = r"[A-Za-z_][\w.-]*(?:[:=][^{}]*)?|[^{}'\"]*\d\.\.[-+.\d][^{}]*"
_OPTION = re.compile(r"-*[\w.-]+=|-\w?|")
_SWITCH = re.compile(r"--[a-z_-]+|-\w")
_PLACEHOLDER = re.compile(rf"\{{(\{{(?:{_BODY})\}})\}}|(?<!\$)\{{({_BODY})(\}}|$|(?=\{{))")
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(:log)?(?:=(.*))?")
_FORMS = "Write {level:1..19=3}, {rate:0.001..1.0:log=0.1} or {mode:fast|safe=safe}."


class Placeholder(NamedTuple):
    """One parameter. ``present`` is its value in the baseline, if that is given."""

    present: Any
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = 0
    log: bool = False

    def suggest(self, trial: BaseTrial, name: str) -> Any:
        if self.choices:
            return trial.suggest_categorical(name, self.choices)
        if isinstance(self.low, int):
            return trial.suggest_int(name, self.low, int(self.high), log=self.log)
        return trial.suggest_float(name, self.low, self.high, log=self.log)

    def rounded(self, value: Any) -> Any:
        """A real gets no more digits than a person would type."""
        if not isinstance(value, float) or value == self.present:
            return value
        scale = min(self.high - self.low, value if self.log else math.inf)
        return min(max(round(value, 3 - math.floor(math.log10(scale))), self.low), self.high)


class Template:
    """``fields`` are the names that stand for no parameter, such as ``instance``."""

    def __init__(self, words: Sequence[str], fields: Collection[str]) -> None:
        self.words = list(words)
        self.knobs: dict[str, Placeholder] = {}
        self.used: set[str] = set()
        found = [m for word in words for m in _PLACEHOLDER.finditer(word) if not m[1]]
        # A bare name may come before the placeholder that defines it.
        for match in sorted(found, key=lambda match: ":" not in match[2]):
            try:
                self._add(match[2], bool(match[3]), fields)
            except ValueError as error:
                pointer = " " * match.start() + "^" * len(match[0])
                raise ValueError(f"{error}\n  {match.string}\n  {pointer}") from None

    def suggest(self, trial: BaseTrial) -> dict[str, Any]:
        return self.rounded({name: knob.suggest(trial, name) for name, knob in self.knobs.items()})

    def rounded(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: knob.rounded(params[name]) for name, knob in self.knobs.items()}

    @property
    def ordinals(self) -> list[str]:
        """Choices that are numbers in their order."""
        numeric = {
            name: [float(choice) for choice in knob.choices]
            for name, knob in self.knobs.items()
            if knob.choices and all(re.fullmatch(_NUMBER, choice) for choice in knob.choices)
        }
        return [name for name, x in numeric.items() if sorted(x) in (x, x[::-1])]

    def filled(self, values: Mapping[str, Any]) -> list[str]:
        return _filled(self.words, values)

    def outline(self, params: Mapping[str, Any]) -> str:
        """The program and the tuned options, with "..." for all other text."""
        words = [os.path.basename(self.words[0])]
        for before, word in pairwise(self.words):
            found = [m for m in _PLACEHOLDER.finditer(word) if not m[1]]
            tuned = [m for m in found if m[2].partition(":")[0] in params]
            if not tuned:
                words.append("...")
            elif tuned[0].end() == len(word) and _OPTION.fullmatch(word, 0, tuned[0].start()):
                if word == tuned[0][0] and _SWITCH.fullmatch(before):
                    words[-1] = before
                words += map(shlex.quote, _filled([word], params))
            else:
                words += ["...", *map(shlex.quote, _filled([m[0] for m in tuned], params)), "..."]
        return re.sub(r"( \.\.\.)+", " ...", " ".join(words))

    def _add(self, body: str, is_closed: bool, fields: Collection[str]) -> None:
        name, colon, values = body.partition(":")
        if not is_closed:
            raise ValueError("this placeholder lacks its }. If it holds a |, put it in quotes.")
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", name):
            raise ValueError(f"a placeholder needs a name, a colon and its values. {_FORMS}")
        if colon and name in fields:
            raise ValueError(f"{{{name}}} takes no values. Give this parameter another name.")
        if colon and self.knobs.setdefault(name, knob := _knob(values)) != knob:
            raise ValueError(f"{name} has other values elsewhere. To repeat it, write {{{name}}}.")
        if name not in (known := [*fields, *self.knobs]):
            hint = did_you_mean(name, known) or f" {_FORMS} As text, write {{{{{name}}}}}."
            raise ValueError(f"{{{name}}} has no values.{hint}")
        self.used.add(name)


def _filled(words: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """Each word stays one word, but an empty choice that is a whole word leaves none."""

    def text(match: re.Match[str]) -> str:
        value = match[1] or values[match[2].partition(":")[0]]
        return plain_number(value) if isinstance(value, float) else str(value)

    return [new for word in words if (new := _PLACEHOLDER.sub(text, word)) or not word]


def _knob(values: str) -> Placeholder:
    if "|" in values:
        return _choice(values)
    if not (match := _RANGE.fullmatch(values)):
        raise ValueError(f"these values are neither a range nor choices. {_FORMS}")
    kind = int if all(end.lstrip("+-").isdecimal() for end in match.group(1, 2)) else float
    low, high, log, present = kind(match[1]), kind(match[2]), bool(match[3]), match[4]
    if not low < high:
        raise ValueError("a range goes from a lower to a higher number.")
    if max(-low, high) > (2**53 if kind is int else 1e300):
        raise ValueError("this range is too wide. Whole numbers may reach 2^53, and reals 1e300.")
    if log and low <= 0:
        raise ValueError("a range with :log must begin above 0.")
    if present is None:
        return Placeholder(None, (), low, high, log)
    if not re.fullmatch(_NUMBER, present) or not low <= float(present) <= high:
        raise ValueError(f"the present value {present!r} is not in the range.")
    if kind is int and not float(present).is_integer():
        raise ValueError(f"{present} is no whole number. For reals, write {low}.0..{high}.0.")
    return Placeholder(kind(float(present)), (), low, high, log)


def _choice(values: str) -> Placeholder:
    *choices, last = values.split("|")
    # Choices may hold a = too, so the present value is the ending that is one of them.
    splits = [(last[:at], last[at + 1 :]) for at, letter in enumerate(last) if letter == "="]
    last, present = next(((a, b) for a, b in splits if b in (*choices, a)), (last, None))
    if present is None and last.count("=") > max(choice.count("=") for choice in choices):
        raise ValueError(f"the present value {splits[-1][1]!r} is none of the choices.")
    if len({*choices, last}) <= len(choices):
        raise ValueError("a choice is listed twice.")
    return Placeholder(present, (*choices, last))
