"""How much each time counts in a rank test."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from hlikmodels._arguments import choice
from hlikmodels._typing import Floats
from hlikmodels.inference.nonparametric.sample import RiskTable
from hlikmodels.responses.timeline import ratio


@dataclass(frozen=True)
class Weighting:
    """S(t−)^rho (1 − S(t−))^gamma, times a `power` of the number at risk, n.

    Peto's weight is a curve that has one more at risk at each time, taken at t itself. Its
    `modified` form is multiplied by n/(n + 1).
    """

    rho: float = 0.0
    gamma: float = 0.0
    power: float = 0.0
    peto: bool = False
    modified: bool = False
    title: str = ""

    @classmethod
    def read(cls, weights: Any, rho: float = 0.0) -> "Weighting":
        """Read a name or a pair (rho, gamma); without either, `rho` alone."""
        if weights is None:
            if not _is_power(rho):
                raise ValueError(f"rho must be 0 or more, not {rho!r}. Name a test with weights=.")
            return cls(float(rho))
        if rho:
            raise ValueError(
                "Give rho= or weights=, not both. weights=(rho, gamma) has both powers."
            )
        if isinstance(weights, str):
            return NAMED[choice("weights", weights, NAMED)]
        powers = list(weights) if np.iterable(weights) else []
        if len(powers) != 2 or not all(map(_is_power, powers)):
            raise ValueError(
                f"weights={weights!r:.60} must be one of {', '.join(map(repr, NAMED))}, or a pair "
                "(rho, gamma) of powers that are 0 or more. The rows' own weights go to SurvFit."
            )
        return cls(float(powers[0]), float(powers[1]))

    @property
    def name(self) -> str:
        if self.gamma:
            return f"Fleming-Harrington test (rho = {self.rho:g}, gamma = {self.gamma:g})"
        return f"{self.title or 'log-rank'} test" + f" (rho = {self.rho:g})" * bool(self.rho)

    @property
    def label(self) -> str:
        return self.title or f"FH({self.rho:g}, {self.gamma:g})"

    @property
    def needs_risk_sets(self) -> bool:
        return bool(self.power) or self.peto

    def of_survival(self, before: Floats) -> Floats:
        """The weights at times that these shares have lived to."""
        weights = before**self.rho
        return weights * np.maximum(1 - before, 0) ** self.gamma if self.gamma else weights

    def of_table(self, table: RiskTable) -> Floats:
        """The weight of each cell, from all the groups of its stratum together."""
        n, sample = table.at_risk, table.sample
        if self.rho or self.gamma:
            return self.of_survival(table.survival_before)
        if not self.peto:
            return n**self.power
        # The extra subject has an average weight, so the scale of sampling weights does not matter.
        more = n + (1 if sample.has_whole_weights else sample.weights.mean())
        curve = table.runs.accumulate(1 - ratio(table.events, more), np.multiply)
        return curve * n / more if self.modified else curve


def _is_power(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < np.inf


NAMED = {
    "log-rank": Weighting(),
    "gehan": Weighting(power=1, title="Gehan-Wilcoxon"),
    "tarone-ware": Weighting(power=0.5, title="Tarone-Ware"),
    "peto": Weighting(peto=True, title="Peto"),
    "modified-peto": Weighting(peto=True, modified=True, title="modified Peto"),
}
