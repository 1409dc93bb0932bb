"""How a random term's effects are labelled, and found again for new rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from hlikmodels._arrays import sparse_rows
from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Grouping, RandomTerm
from hlikmodels.inference.quantities.effect_errors import NewEffects
from hlikmodels.latent.base import Law


@dataclass(frozen=True)
class Layout:
    """An effect for each of `columns` at each of the `levels` of `group`."""

    group: str
    levels: pd.Index
    columns: tuple[str, ...]
    note: str = field(default="", kw_only=True)  # for the summary

    def label(self, kind: str, columns: tuple[int, ...]) -> str:
        """Name a variance component as a formula would: ``var(1|id)``, ``cov(1, x|id)``."""
        names = ("1" if self.columns[j] == "Intercept" else self.columns[j] for j in columns)
        return f"{kind}({', '.join(names)}|{self.group})"

    @property
    def is_series(self) -> bool:
        """Whether the levels are the times of a single series."""
        return False

    def listed(self, places: Ints) -> Ints:
        """Put the `places` of the term's effects in the order of `table`."""
        return places

    def table(self) -> pd.DataFrame:
        """Label the effects."""
        levels, width = self.levels.to_flat_index(), len(self.columns)
        columns = {
            "group": self.group,
            "term": np.repeat(self.columns, len(levels)),
            "level": levels.take(np.tile(np.arange(len(levels)), width)),
        }
        return pd.DataFrame(columns)

    def locate(self, term: RandomTerm) -> tuple[Ints, Floats]:
        """Return each row's level, -1 if it has none, and its values in the term's columns."""
        return term.group.codes, term.values

    def reach(self, term: RandomTerm, shape: tuple[int, ...], theta: Floats) -> csr_array:
        """Return Z, where the rows are predicted by ``Z @ effects.ravel()`` for that `shape`."""
        (codes, values), (width, levels) = self.locate(term), shape
        places = np.maximum(codes, 0)[:, None] + levels * np.arange(width)
        return sparse_rows(places, values * (codes >= 0)[:, None], levels * width)

    def new_effects(self, term: RandomTerm, law: Law, theta: Floats) -> NewEffects | None:
        """Return the effects of the levels that the fit has not seen, if there are any."""
        codes, values = self.locate(term)
        if not (unseen := codes < 0).any():
            return None
        levels = np.zeros(len(codes), np.intp)
        levels[unseen] = own_labels(term.group)[unseen].factorize()[0]
        root = (values * unseen[:, None]) @ law.basis @ law.loading(theta)
        size = law.width * (levels.max() + 1)
        Z = sparse_rows(law.width * levels[:, None] + np.arange(law.width), root, size)
        return NewEffects(Z, np.full(size, self._unseen_variance(law, theta)))

    def _unseen_variance(self, law: Law, theta: Floats) -> float:
        if law.is_normal:
            return 1.0
        # The inverse curvature at 0 stands in for the variance.
        return 1 / law.density(theta, np.zeros((1, law.levels))).precision[0]


def own_labels(grouping: Grouping) -> pd.Index:
    """Return each row's level, whether or not the fit has seen it."""
    return grouping.levels.take(grouping.codes) if grouping.labels is None else grouping.labels
