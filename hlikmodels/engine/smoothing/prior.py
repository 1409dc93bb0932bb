"""A normal prior on some coefficients, which is a quadratic penalty on their likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from hlikmodels._typing import Floats


@dataclass(frozen=True, eq=False)
class Prior:
    """Subtracts half the squared length of ``root @ x`` from a log-likelihood.

    To a sandwich each row is one more independent unit, whose score has the variance that
    `dispersions` gives it.
    """

    root: Floats
    dispersions: Floats
    row_weight: float = 1.0  # roughly the information in a row of the data

    @classmethod
    def joined(cls, priors: Sequence["Prior | None"], sizes: Sequence[int]) -> "Prior | None":
        """Put side by side those of some blocks of coefficients, of these `sizes`."""
        if not any(priors):
            return None
        none = [cls(np.empty((0, size)), np.empty(0)) for size in sizes]
        each = [prior or empty for prior, empty in zip(priors, none, strict=True)]
        root, dispersions = block_diag(*(x.root for x in each)), [x.dispersions for x in each]
        return cls(root, np.hstack(dispersions), next(filter(None, priors)).row_weight)

    def through(self, transform: Floats) -> "Prior":
        """Return that of z, where x is ``transform @ z``."""
        return replace(self, root=self.root @ transform)

    @property
    def size(self) -> int:
        return self.root.shape[1]

    @cached_property
    def precision(self) -> Floats:
        return self.root.T @ self.root

    def log_density(self, x: Floats) -> float:
        """Return it but for a constant; `x` may go on to other parameters."""
        return -float(np.sum((self.root @ x[: self.size]) ** 2)) / 2

    def gradient(self, x: Floats) -> Floats:
        return np.pad(-(self.root @ x[: self.size]) @ self.root, (0, len(x) - self.size))

    def scores(self, along: Floats) -> Floats:
        """Return rows whose squares a sandwich adds to those of its clusters' scores."""
        rows = min(len(along), self.size)
        return np.sqrt(self.dispersions)[:, None] * self.root[:, :rows] @ along[:rows]

    def rows_like(self, X: Floats) -> Floats:
        """Return it as rows to put under X; enough that no penalised column repeats others."""
        sizes = np.linalg.norm(self.root, axis=1, keepdims=True)
        least = 1e-4 * np.sqrt(np.einsum("ij,ij->j", X, X))
        return self.root / sizes * np.maximum(sizes / self.row_weight**0.5, least)
