"""The names of all of a model's parameters.

After the coefficients come those of each further predictor. A constant one is named by its link and
its quantity, ``log(scale)``; any other adds its column, ``log(dispersion, x)``.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.formula import Design

_LINKS = {"scale": "log", "dispersion": "log"}


@dataclass(frozen=True)
class Parameter:
    """What a name stands for: `sign` times entry `j` of the parameters, or its exponential."""

    name: str
    j: int
    sign: int = 1
    is_exponential: bool = False

    def of(self, entries: Floats | float) -> Floats:
        """Take values of the entry to those of what is named."""
        signed = np.multiply(self.sign, entries)
        with np.errstate(over="ignore"):
            return np.exp(signed) if self.is_exponential else signed

    def entries(self, values: Floats | float) -> Floats:
        """Invert `of`."""
        if self.is_exponential and not np.all(np.greater(values, 0)):
            raise ValueError(f"{self.name} must be positive.")
        return np.multiply(self.sign, np.log(values) if self.is_exponential else values)


def predictor_parameters(
    predictor: str, start: int, design: Design, synonyms: Mapping[str, int]
) -> tuple[list[Parameter], list[Parameter]]:
    """Name the coefficients of a further predictor, and then functions of them.

    Where the predictor is constant, or so within strata, `synonyms` gives the sign in the exponent
    of each quantity that users know it by, such as a Weibull's scale and shape.
    """
    link, formula = _LINKS.get(predictor, ""), design.predictors.get(predictor)
    columns, synonyms = [""], {predictor: 1, **synonyms}
    if formula and (
        list(formula.names) != ["Intercept"] or formula.random or formula.offset is not None
    ):
        columns, synonyms = list(formula.names), {}
    elif design.strata is not None:
        columns = list(design.strata.levels)
    entries, functions = [], []
    for j, column in enumerate(columns, start):
        place = f", {column}" if column else ""
        entries.append(Parameter(f"{link}({predictor}{place})" if link else predictor + place, j))
        for name, sign in synonyms.items() if link == "log" else ():
            functions.append(Parameter(name + place, j, sign, is_exponential=True))
            functions += [Parameter(f"log({name}{place})", j, sign)] * (name != predictor)
    return entries, functions
