"""The parameters to tune, from a solver's table of them and the values that it has."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

Settings = dict[str, Any]


class Knob(NamedTuple):
    """``values`` are choices, or the ends of a range. It is idle where ``unless`` is set."""

    values: tuple[Any, ...]
    scale: str | None = None
    unless: tuple[str, Any] | None = None

    def including(self, default: Any) -> "Knob":
        if self.scale is None:
            return self._replace(values=tuple(dict.fromkeys((*self.values, default))))
        low, high = map(type(default), (min(*self.values, default), max(*self.values, default)))
        return self._replace(values=(low, high), scale=self.scale if low > 0 else "linear")

    def suggest(self, trial: "BaseTrial", name: str) -> Any:
        if self.scale is None:
            return trial.suggest_categorical(name, self.values)
        low, high = self.values
        draw = trial.suggest_int if isinstance(low, int) else trial.suggest_float
        return draw(name, low, high, log=self.scale == "log")


def one_of(*values: Any) -> Knob:
    return Knob(values)


def linear(low: float, high: float) -> Knob:
    return Knob((low, high), "linear")


def log(low: float, high: float) -> Knob:
    return Knob((low, high), "log")


def switches(names: str) -> dict[str, Knob]:
    return dict.fromkeys(names.split(), one_of(False, True))


def unless(parent: str, value: Any, knobs: Mapping[str, Knob]) -> dict[str, Knob]:
    """The parent must stand earlier in the table."""
    return {name: knob._replace(unless=(parent, value)) for name, knob in knobs.items()}


class SolverSpace:
    """``present`` has each parameter that this version knows, after the user's own settings."""

    def __init__(self, knobs: Mapping[str, Knob], present: Settings, fixed: Collection[str]):
        self._present = present
        self._knobs = {
            name: knob.including(present[name])
            for name, knob in knobs.items()
            if name in present and name not in fixed
        }
        self.baseline = {n: present[n] for n in self._knobs if self._is_active(n, present)}

    def suggest(self, trial: "BaseTrial") -> Settings:
        params: Settings = {}
        for name, knob in self._knobs.items():
            if self._is_active(name, params):
                params[name] = knob.suggest(trial, name)
        return self.changes(params)

    def rounded(self, params: Mapping[str, Any]) -> Settings:
        """As the solver gets them: a real number that has changed has three digits."""
        if unknown := [name for name in params if name not in self._knobs]:
            raise ValueError(f"{unknown[0]!r} is not among the parameters that are tuned.")
        return {
            name: float(f"{x:.3g}") if isinstance(x, float) and x != self._present[name] else x
            for name, x in params.items()
        }

    def changes(self, params: Mapping[str, Any]) -> Settings:
        return {name: x for name, x in self.rounded(params).items() if x != self._present[name]}

    def _is_active(self, name: str, params: Settings) -> bool:
        parent, value = self._knobs[name].unless or ("", True)
        return bool(params.get(parent, self._present.get(parent)) != value)
