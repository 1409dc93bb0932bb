"""The denominator degrees of freedom that PROC MIXED gives by default."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats
from hlikmodels.formula import Design
from hlikmodels.inference.containment import RandomEffect, rank_contributions

_LEVEL = re.compile(r"\[.*?\](?=:|$)")
_AS_FACTOR = re.compile(r"(?:C|factor|as\.factor|relevel)\(([^,()]+).*\)")


@dataclass(frozen=True)
class Containment:
    """The degrees of freedom of each coefficient.

    They are the least rank that a random effect adds to [X Z], among those whose variables include
    all the variables of the coefficient's term. Without such an effect they are n − rank [X Z].
    """

    design: Design
    aliased: Bools

    @cached_property
    @numerics
    def by_column(self) -> Floats:
        design, aliased = self.design, self.aliased
        effects, variables, intercepts = [], [], []
        for term in design.random:
            # This keeps the span of each leading set of columns, and centres dates and years.
            values = np.linalg.qr(term.values)[0] if len(term.columns) > 1 else term.values
            names = [_LEVEL.sub("", name) for name in term.columns]
            for name, columns in groupby(range(len(names)), names.__getitem__):
                effects.append(RandomEffect(term.group.codes, values[:, [*columns]]))
                variables.append(_variables([*name.split(":"), *term.group.name.split(":")]))
                intercepts.append(name == "Intercept")
        added, residual = rank_contributions(design.X[:, ~aliased], effects)
        by_column = np.empty(len(aliased))
        for fixed in design.terms:
            wanted = _variables(fixed.factors)
            contain = [wanted <= each for each in variables] if wanted else intercepts
            by_column[fixed.columns] = min(added[contain], default=residual)
        return np.where(by_column > 0, by_column, np.nan)

    def df(self, L: Floats) -> Floats:
        """Give each row of L the degrees of freedom of the last coefficient that it involves."""
        return self.by_column[np.where(L != 0, np.arange(L.shape[1]), 0).max(axis=1, initial=0)]


def _variables(factors: Iterable[str]) -> set[str]:
    return {_AS_FACTOR.sub(r"\1", factor) for factor in factors}
