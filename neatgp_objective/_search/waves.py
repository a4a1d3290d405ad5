"""Periodograms. A fit finds a frequency only from close by, so a scan comes first."""

from __future__ import annotations

import math
import random

import numpy as np

from neatgp_objective._engine.jit import Floats
from neatgp_objective._engine.kernels import SIN
from neatgp_objective._search.blocks import Blocks
from neatgp_objective._search.expression import Sum, Term, alone

_N_MONOMIALS, _N_BINS = 8, 256
_N_DIRECTIONS, _MOST_ROWS = 1000, 128
_WIDEST_ANGLE = 10.0  # the standard deviation of an angle of several terms, in radians


def strongest_wave(signal: Floats, function: int, blocks: Blocks, rng: random.Random) -> Sum:
    """Return the angle at which a sine or cosine best matches ``signal``."""
    scan = _along_one_term if rng.random() < 0.5 else _along_several_terms
    phase, terms = scan(np.nan_to_num(signal), blocks, rng)
    return Term(phase + (function == SIN) * math.pi / 2), *terms


def _along_one_term(signal: Floats, blocks: Blocks, rng: random.Random) -> tuple[float, Sum]:
    terms, columns = zip(*(blocks.monomial(4) for _ in range(_N_MONOMIALS)), strict=True)
    values = np.nan_to_num(np.array(columns))
    lows, widths = values.min(axis=1), np.ptp(values, axis=1) / (_N_BINS - 1) + 1e-300
    bins = np.rint(np.nan_to_num((values - lows[:, None]) / widths[:, None])).astype(np.int64)
    binned = [np.bincount(row, signal, _N_BINS) for row in bins]
    # From one cycle over the whole range, to one in four bins, in steps of a quarter.
    spectra = np.fft.rfft(binned, 4 * _N_BINS)[:, 4:_N_BINS]
    k, peak = np.unravel_index(np.abs(spectra).argmax(), spectra.shape)
    frequency = float(math.tau * (peak + 4) / (4 * _N_BINS * widths[k]))
    return float(np.angle(spectra[k, peak]) - frequency * lows[k]), (terms[k].scaled(frequency),)


def _along_several_terms(signal: Floats, blocks: Blocks, rng: random.Random) -> tuple[float, Sum]:
    """Try random frequencies for two or three inputs, or for one or two and their product."""
    inputs = rng.sample(blocks.inputs, min(len(blocks.inputs), rng.choice((1, 2, 2, 2, 3))))
    terms = [alone(base) for base in inputs]
    if len(inputs) == 1 or (len(inputs) == 2 and rng.random() < 0.6):
        terms.append(terms[0].times(*terms[-1].factors))
    # A weak carrier leaves a row with little to say of the angle.
    rows = np.argsort(-np.abs(signal), kind="stable")[:_MOST_ROWS]
    values = np.array([blocks.fitter.output((term,))[rows] for term in terms])
    means, spreads = values.mean(axis=1), values.std(axis=1)
    values = (values - means[:, None]) / spreads[:, None]
    if not np.isfinite(values).all():
        return _along_one_term(signal, blocks, rng)
    sizes, axes = np.linalg.eigh(values @ values.T / len(rows))
    draws = np.random.default_rng(rng.getrandbits(63))
    directions = draws.normal(size=(_N_DIRECTIONS, len(terms)))
    lengths = _WIDEST_ANGLE * np.sqrt(draws.random(_N_DIRECTIONS))
    directions *= (lengths / np.linalg.norm(directions, axis=1))[:, None]
    frequencies = directions / np.sqrt(np.maximum(sizes, 1e-6)) @ axes.T
    angles = (frequencies @ values).astype(np.float32)  # whose sines numpy vectorises
    unit = (signal[rows] / np.abs(signal).max()).astype(np.float32)
    spectrum = np.cos(angles) @ unit - 1j * (np.sin(angles) @ unit)
    peak = np.abs(spectrum).argmax()
    best = frequencies[peak] / spreads
    phase = float(np.angle(spectrum[peak]) - best @ means)
    return phase, tuple(term.scaled(c) for term, c in zip(terms, best.tolist(), strict=True))
