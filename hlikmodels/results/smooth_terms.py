"""Where the penalised terms of a model's formulas lie among its parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hlikmodels._typing import Ints
from hlikmodels.formula import Term
from hlikmodels.formula.rows import Smooth


@dataclass(frozen=True, eq=False)
class PlacedSmooth:
    """A `smooth` of a `term`, whose `predictor` has its coefficients from `start` on."""

    smooth: Smooth
    term: Term
    predictor: str | None  # None for that of `params`
    start: int

    @property
    def name(self) -> str:
        name = self.term.name + self.smooth.suffix
        return f"{self.predictor}: {name}" if self.predictor else name

    def places(self, columns: Sequence[int]) -> Ints:
        """Find among the parameters some columns that count from the term's first."""
        return self.start + self.term.columns.start + np.array(columns, np.intp)


def placed_smooths(model: Any, scales: Mapping[str, int]) -> Iterator[PlacedSmooth]:
    """List them all. `scales` says where the coefficients of each further predictor begin."""
    names, terms = model.coefficient_labels
    owners: list[tuple[str | None, int, Sequence[Term]]] = [(None, 0, terms)]
    end = len(names)
    for name, part in model.coefficient_parts.items():
        owners.append((name, end, part.terms))
        end += len(part.names)
    formulas = model.design.predictors
    owners += [
        (name, start, formulas[name].terms) for name, start in scales.items() if name in formulas
    ]
    for name, start, terms in owners:
        yield from (PlacedSmooth(x, term, name, start) for term in terms for x in term.smooths)
