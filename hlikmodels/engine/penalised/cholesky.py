"""A Cholesky factor that follows a changing set of parameters."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import blas, lapack

from hlikmodels._typing import Bools, Floats, Ints

_DAMPING = 1e-12  # gives a singular face a long, finite step; exact gradients undo its bias


def damped_block(matrix: Floats, members: Ints, ridge: Floats) -> Floats:
    """Return ``matrix + diag(ridge)`` on some rows and columns, with a trace more of ridge."""
    block = matrix.take(members, axis=0).take(members, axis=1)
    damping = _DAMPING * np.abs(matrix.diagonal()[members]).max(initial=0)
    np.fill_diagonal(block, block.diagonal() + damping + ridge[members])
    return block


@dataclass(frozen=True)
class Cholesky:
    """The `lower` factor of a matrix plus a `ridge`, on some `members`; −1 is one that has gone."""

    members: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    ridge: Floats = field(default_factory=lambda: np.empty(0))
    lower: Floats = field(default_factory=lambda: np.empty((0, 0)))

    def moved(self, matrix: Floats, face: Bools, ridge: Floats, sizes: Floats) -> "Cholesky | None":
        """Return the factor on another `face`, or None if the matrix is not definite there.

        Everything before the first member that leaves is kept. So the rest are put in order of
        their `sizes`, with those likeliest to leave at the end.
        """
        stays = (self.members >= 0) & face[self.members] & (ridge[self.members] == self.ridge)
        k = len(stays) if stays.all() else int(stays.argmin())
        head, tail = self.members[:k], k + np.flatnonzero(stays[k:])
        joins = face.copy()
        joins[self.members[stays]] = False
        rest = np.concatenate([self.members[tail], np.flatnonzero(joins)])
        order = np.argsort(-sizes[rest], kind="stable")
        lower = np.empty((k + len(rest),) * 2, order="F")
        block = damped_block(matrix, rest[order], ridge)
        if k:
            lower[:k, :k] = corner = np.asfortranarray(self.lower[:k, :k])
            joined = blas.dtrsm(1.0, corner, matrix[joins][:, head].T, lower=True)
            lower[k:, :k] = border = np.vstack([self.lower[tail, :k], joined.T])[order]
            block -= border @ border.T
        lower[k:, k:], failed = lapack.dpotrf(block.T, lower=True, clean=False, overwrite_a=True)
        members = np.concatenate([head, rest[order]])
        return None if failed else Cholesky(members, ridge[members], lower)

    def solve(self, force: Floats) -> Floats:
        """Solve among the members, with 0 for the others."""
        step = np.zeros(len(force))
        half = blas.dtrsv(self.lower, force[self.members], lower=True)
        step[self.members] = blas.dtrsv(self.lower, half, lower=True, trans=True)
        return step
