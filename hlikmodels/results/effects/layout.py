"""How a random term's effects are labelled, and found again for new rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from hlikmodels._arrays import sparse_rows
from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import RandomTerm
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

    def listed(self, effects: Floats) -> Floats:
        """Put `effects`, of shape (columns, levels), in the order of `table`."""
        return effects.ravel()

    def table(self, effects: Floats, errors: Floats) -> pd.DataFrame:
        """Label `effects` and their `errors`."""
        levels, width = self.levels.to_flat_index(), len(self.columns)
        columns = {
            "group": self.group,
            "term": np.repeat(self.columns, len(levels)),
            "level": levels.take(np.tile(np.arange(len(levels)), width)),
        }
        return pd.DataFrame(columns | {"estimate": self.listed(effects), "se": self.listed(errors)})

    def locate(self, term: RandomTerm) -> tuple[Ints, Floats]:
        """Return each row's level, -1 if it has none, and its values in the term's columns."""
        return term.group.codes, term.values

    def reach(self, term: RandomTerm, law: Law, theta: Floats) -> tuple[csr_array, Floats]:
        """Write each row's effect as ``Z @ effects.ravel()`` plus a new, independent part.

        Returns Z and the variance of that part, which is all that an unseen level has.
        """
        codes, values = self.locate(term)
        root = values @ law.basis @ law.loading(theta)
        places = np.maximum(codes, 0)[:, None] + law.levels * np.arange(law.width)
        Z = sparse_rows(places, values * (codes >= 0)[:, None], law.levels * law.width)
        unseen = (root**2).sum(axis=1) * (codes < 0)
        if not law.is_normal:  # the inverse curvature at 0 stands in for its variance
            unseen /= law.density(theta, np.zeros((1, law.levels))).precision[0]
        return Z, unseen

    def contribution(self, term: RandomTerm, effects: Floats, law: Law, theta: Floats) -> Floats:
        """Return what `effects`, shape (columns, levels), add to each row; 0 for unseen levels."""
        codes, values = self.locate(term)
        return np.einsum("ij,ji->i", values, effects[:, codes]) * (codes >= 0)
