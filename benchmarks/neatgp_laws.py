"""Textbook laws that are not products of powers, in the form of ``neatgp_feynman``'s equations.

The laws come in pairs of one kind. The first may shape the regressor. The second is held out: run
it only to publish a figure.
"""

from __future__ import annotations

from benchmarks.neatgp_feynman import Equation


def _law(name: str, formula: str, **ranges: tuple[float, float]) -> Equation:
    return {"name": name, "formula": formula, "ranges": ranges}


# fmt: off
_PAIRS = [
    # Saturation
    (_law("Hill", "4.2 * s**2.6 / (3.1 + s**2.6)", s=(0.1, 5)),
     _law("Haldane", "1.8 * s / (0.7 + s + s**2 / 4.5)", s=(0.05, 10))),
    (_law("logistic growth", "k / (1 + 9 * exp(-r * t))", k=(1, 5), r=(0.2, 1), t=(0, 8)),
     _law("Gompertz", "k * exp(-3.4 * exp(-0.6 * t))", k=(1, 5), t=(0, 8))),
    (_law("charging capacitor", "v * (1 - exp(-t / (r * c)))",
          v=(1, 9), t=(0, 5), r=(1, 3), c=(0.5, 2)),
     _law("falling with drag", "sqrt(9.81 * m / k) * tanh(t * sqrt(9.81 * k / m))",
          m=(1, 5), k=(0.1, 0.5), t=(0, 3))),
    (_law("competitive inhibition", "5.5 * s / (1.3 * (1 + i / 0.8) + s)", s=(0.1, 8), i=(0, 4)),
     _law("Langmuir-Hinshelwood", "3.2 * a * b / (1 + 1.5 * a + 0.6 * b)**2",
          a=(0.1, 4), b=(0.1, 4))),
    # Rational functions
    (_law("van der Waals", "8.314 * T / (v - 0.04) - 36 / v**2", T=(250, 400), v=(0.1, 1)),
     _law("Sellmeier", "sqrt(1 + 1.04 * w**2 / (w**2 - 0.06))", w=(0.3, 2))),
    (_law("Atwood machine", "9.81 * (a - b) / (a + b + m / 2)", a=(1, 5), b=(1, 5), m=(0.5, 3)),
     _law("elastic collision", "((a - b) * u + 2 * b * v) / (a + b)",
          a=(1, 5), b=(1, 5), u=(-3, 3), v=(-3, 3))),
    (_law("Lennard-Jones", "4 * e * ((1.1 / r)**12 - (1.1 / r)**6)", e=(1, 2), r=(1.05, 2.5)),
     _law("ring of charge", "q * z / (z**2 + r**2)**1.5", q=(1, 5), z=(-3, 3), r=(0.5, 2))),
    # Resonance and peaks
    (_law("driven oscillator", "f / sqrt((4 - w**2)**2 + (g * w)**2)",
          f=(1, 3), w=(0.2, 4), g=(0.3, 1)),
     _law("series circuit", "v / sqrt(r**2 + (1.5 * w - 4 / w)**2)",
          v=(1, 5), r=(0.5, 2), w=(0.3, 5))),
    (_law("Lorentz line", "0.4 + 2.5 / (1 + ((x - 3.2) / 0.6)**2)", x=(0, 6)),
     _law("Fano line", "(1.7 + x)**2 / (1 + x**2)", x=(-6, 6))),
    (_law("Gaussian line", "0.3 * x + a * exp(-(x - 1.2)**2 / 0.9)", a=(1, 3), x=(-3, 4)),
     _law("Maxwell speeds", "v**2 * T**-1.5 * exp(-0.8 * v**2 / T)", v=(0.1, 4), T=(1, 4))),
    (_law("Planck", "f**3 / (exp(2.1 * f / T) - 1)", f=(0.2, 6), T=(1, 4)),
     _law("Fermi-Dirac", "1 / (exp((e - 2.4) / T) + 1)", e=(0, 5), T=(0.2, 1))),
    # Waves
    (_law("damped wave", "a * exp(-0.3 * t) * cos(2.7 * t + 0.5)", a=(1, 3), t=(0, 8)),
     _law("step response", "1 - exp(-0.4 * t) * (cos(2.2 * t) + 0.18 * sin(2.2 * t))", t=(0, 10))),
    (_law("travelling wave", "a * sin(2.3 * x - 1.4 * t)", a=(1, 3), x=(0, 5), t=(0, 5)),
     _law("beats", "1.5 * sin(3.1 * t) + 0.8 * sin(3.9 * t + 1)", t=(0, 12))),
    (_law("single slit", "(sin(2.5 * x) / x)**2", x=(0.1, 5)),
     _law("heat wave in soil", "12 + 8 * exp(-0.7 * z) * sin(1.6 * t - 0.7 * z)",
          z=(0, 3), t=(0, 8))),
    # Sums inside functions
    (_law("rocket", "u * log(1 + f / m) - 9.81 * t", u=(20, 50), f=(2, 9), m=(1, 4), t=(1, 5)),
     _law("Nernst with activity", "0.76 - 0.043 * T * log(a / (1 + 2 * b))",
          T=(2.7, 3.7), a=(0.1, 3), b=(0.1, 3))),
    (_law("Antoine", "exp(5.2 - 9.4 / (T + 1.3))", T=(0.5, 8)),
     _law("Debye-Hueckel", "-0.51 * z**2 * sqrt(i) / (1 + 1.3 * sqrt(i))", z=(1, 3), i=(0.01, 2))),
    (_law("law of cosines", "sqrt(a**2 + b**2 - 2 * a * b * cos(c))",
          a=(1, 4), b=(1, 4), c=(0.3, 3)),
     _law("water waves", "sqrt(9.81 * k * tanh(k * h))", k=(0.1, 3), h=(0.2, 3))),
    # Sums of exponentials
    (_law("Morse", "3.5 * (1 - exp(-1.2 * (r - 1.4)))**2", r=(0.8, 5)),
     _law("Bateman", "d * (exp(-0.25 * t) - exp(-1.6 * t))", d=(1, 5), t=(0, 10))),
]
# fmt: on
DESIGN_LAWS = [pair[0] for pair in _PAIRS]
HELD_OUT_LAWS = [pair[1] for pair in _PAIRS]


def widened(law: Equation) -> Equation:
    """The same law, with each input's range doubled at its upper end."""
    ranges = {name: (low, 2 * high - low) for name, (low, high) in law["ranges"].items()}
    return {**law, "ranges": ranges}
