"""The curves that find their own starting values, under R's names and with R's parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from hlikmodels._typing import Floats

Candidates = Sequence[Sequence[float]]


@dataclass(frozen=True)
class NamedCurve:
    """An `expression` in some `inputs`, of which the last is its axis, and some `parameters`.

    For the values on that axis, `candidates` lists trial values of the parameters that are
    `searched`. The curve is linear in the others, unless it is in proportion to exp(−`divisor`).
    """

    inputs: tuple[str, ...]
    parameters: tuple[str, ...]
    expression: str
    searched: tuple[str, ...]
    candidates: Callable[[Floats], Candidates]
    divisor: str | None = None


def _lengths(x: Floats, count: int) -> Floats:
    """Distances along the axis: from below the finest that the data show, to beyond their range."""
    span = np.ptp(x) or 1.0
    least = np.diff(np.unique(x)).min(initial=span)
    return np.geomspace(max(least, span / 500) / 2, 4 * span, count)


def _log_rates(x: Floats, count: int) -> Floats:
    """From the fastest to the slowest, for a curve that begins at 0."""
    return -np.log(_lengths(np.append(x, 0), count))


def _sigmoids(x: Floats) -> Candidates:
    middles = np.r_[np.quantile(x, [0, 0.15, 0.3, 0.5, 0.7, 0.85, 1]), x.max() + np.ptp(x) / 4]
    scales = (np.ptp(x) or 1.0) * np.array([0.02, 0.06, 0.15, 0.4])
    return [*product(middles, [*scales, *-scales])]


def _rising_sigmoids(x: Floats) -> Candidates:
    return [each for each in _sigmoids(x) if each[1] > 0]  # a falling one swaps A and B


def _gompertz(x: Floats) -> Candidates:
    return [(np.exp(middle / scale), np.exp(-1 / scale)) for middle, scale in _sigmoids(x)]


def _rates(x: Floats) -> Candidates:
    return [*product(_log_rates(x, 16))]


def _rates_and_origins(x: Floats) -> Candidates:
    return [*product(_log_rates(x, 10), x.min() + np.ptp(x) * np.array([-1, -0.3, -0.1, 0, 0.1]))]


def _two_rates(x: Floats) -> Candidates:
    """The faster comes first, since the two can be swapped."""
    return [*combinations(_log_rates(x, 12), 2)]


def _half_saturations(x: Floats) -> Candidates:
    return [*product(np.exp(-_log_rates(x, 16)))]


def _weibulls(x: Floats) -> Candidates:
    return [(rate * power, power) for rate in _log_rates(x, 12) for power in (0.5, 1, 2, 4, 8)]


_X = ("input",)
NAMED_CURVES = {
    "SSlogis": NamedCurve(
        _X,
        ("Asym", "xmid", "scal"),
        "Asym * plogis((input - xmid) / scal)",
        ("xmid", "scal"),
        _sigmoids,
    ),
    "SSfpl": NamedCurve(
        _X,
        ("A", "B", "xmid", "scal"),
        "A + (B - A) * plogis((input - xmid) / scal)",
        ("xmid", "scal"),
        _rising_sigmoids,
    ),
    "SSgompertz": NamedCurve(
        ("x",), ("Asym", "b2", "b3"), "Asym * exp(-b2 * b3^x)", ("b2", "b3"), _gompertz
    ),
    "SSweibull": NamedCurve(
        ("x",),
        ("Asym", "Drop", "lrc", "pwr"),
        "Asym - Drop * exp(-exp(lrc) * x^pwr)",
        ("lrc", "pwr"),
        _weibulls,
    ),
    "SSasymp": NamedCurve(
        _X, ("Asym", "R0", "lrc"), "Asym + (R0 - Asym) * exp(-exp(lrc) * input)", ("lrc",), _rates
    ),
    "SSasympOff": NamedCurve(
        _X,
        ("Asym", "lrc", "c0"),
        "-Asym * expm1(exp(lrc) * (c0 - input))",
        ("lrc", "c0"),
        _rates_and_origins,
    ),
    "SSasympOrig": NamedCurve(
        _X, ("Asym", "lrc"), "-Asym * expm1(-exp(lrc) * input)", ("lrc",), _rates
    ),
    "SSmicmen": NamedCurve(_X, ("Vm", "K"), "Vm * input / (K + input)", ("K",), _half_saturations),
    "SSbiexp": NamedCurve(
        _X,
        ("A1", "lrc1", "A2", "lrc2"),
        "A1 * exp(-exp(lrc1) * input) + A2 * exp(-exp(lrc2) * input)",
        ("lrc1", "lrc2"),
        _two_rates,
    ),
    "SSfol": NamedCurve(
        ("Dose", "input"),
        ("lKe", "lKa", "lCl"),
        "Dose * exp(lKe + lKa - lCl) / (exp(lKa) - exp(lKe))"
        " * (exp(-exp(lKe) * input) - exp(-exp(lKa) * input))",
        ("lKa", "lKe"),
        _two_rates,
        divisor="lCl",
    ),
}
