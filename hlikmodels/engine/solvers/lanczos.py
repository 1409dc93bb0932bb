"""The large eigenvalues of a symmetric K, all of which lie in [0, 1) and most of them near 0."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._typing import Floats, Ints

_LOGDET_ERROR = 1e-5
# Many strata make many large eigenvalues. After this many steps, an error of _LOGDET_ERROR for
# every 20 effects will do, which still moves a variance by less than a millionth of itself.
_AMPLE_STEPS = 60
_MOST_BASIS_ENTRIES = 100_000_000


@dataclass(frozen=True)
class Spectrum:
    """The leading eigenpairs of each block of K, and the trace that they leave.

    Column j of `vectors` holds every block's j-th vector; `values` has a row per block.
    """

    values: Floats
    vectors: Floats
    remainder: float


def lanczos(
    K: Callable[[Floats], Floats], start: Floats, diagonal: Floats, block: Ints, least: int
) -> Spectrum:
    """Run `least` or more fully reorthogonalised steps in all diagonal blocks of K at once."""
    basis = _Basis(block)
    left = basis.sums(diagonal)
    vector = basis.extend(start)[0]
    alphas, betas = [], []
    slack = 1.0
    while True:
        product = K(vector)
        alphas.append(basis.sums(vector * product))
        left = left - alphas[-1]
        vector, beta = basis.extend(product)
        steps = len(alphas)
        # The eigenvalues left are about as large as the last entries, and they sum to `left`.
        error = np.abs(left) @ np.minimum(np.abs(left), alphas[-1] + beta) / 2 + beta @ beta
        allowed = _LOGDET_ERROR * (max(1, len(block) / 20) if steps >= _AMPLE_STEPS else 1)
        if steps >= basis.longest or (steps >= least and not error > allowed * slack):
            break
        if steps >= least:
            slack = 0.5  # go well past the bound, so that nearby points need no more steps
        betas.append(beta)

    tridiagonal = np.zeros((len(left), steps, steps))
    step = np.arange(steps)
    tridiagonal[:, step, step] = np.transpose(alphas)
    tridiagonal[:, step[1:], step[:-1]] = np.transpose(betas)
    values, rotations = np.linalg.eigh(tridiagonal)
    if not values.max() < 1:
        raise np.linalg.LinAlgError("The curvature is not positive definite.")
    return Spectrum(np.maximum(values, 0), basis.rotate(rotations), float(left.sum()))


class _Basis:
    """Vectors that are orthonormal within each block; zero in a block that they have exhausted."""

    def __init__(self, block: Ints) -> None:
        self.block, self.count = block, 0
        self.sizes = np.bincount(block)
        self.longest = int(self.sizes.max())
        self.vectors = np.empty((32, len(block)))
        self.adder = csr_array((np.ones(len(block)), (block, np.arange(len(block)))))

    def sums(self, values: Floats) -> Floats:
        return values.sum(keepdims=True) if len(self.sizes) == 1 else self.adder @ values

    def extend(self, vector: Floats) -> tuple[Floats, Floats]:
        """Add the new part of `vector`; return it normalised, and its length in each block."""
        before = self.sums(vector**2)
        vector = self._new_part(vector)
        squares = self.sums(vector**2)
        spent, alive = squares <= 1e-24 * before, self.sizes > self.count
        lengths = np.sqrt(squares) * (alive & ~spent)
        if (spent & alive).any():  # an invariant subspace: go on from any other direction
            other = self._new_part(np.cos((self.count + 1) * np.arange(1.0, len(vector) + 1) ** 2))
            vector = np.where(spent[self.block], other, vector)
            squares = self.sums(vector**2)
        vector = vector * (alive / np.sqrt(squares + 1e-300))[self.block]
        if self.count == len(self.vectors):
            if 2 * self.vectors.size > _MOST_BASIS_ENTRIES:
                raise ValueError(
                    f"These {len(self.block):,} frailties cross too many small strata: their "
                    f"log-determinant needs more than {self.count:,} Lanczos steps. Use fewer "
                    "strata."
                )
            self.vectors = np.vstack([self.vectors, np.empty_like(self.vectors)])
        self.vectors[self.count] = vector
        self.count += 1
        return vector, lengths

    def rotate(self, rotations: Floats) -> Floats:
        vectors = self.vectors[: rotations.shape[1]].T
        if len(self.sizes) == 1:
            return vectors @ rotations[0]
        return np.column_stack([(vectors * r.T[self.block]).sum(axis=1) for r in rotations.T])

    def _new_part(self, vector: Floats) -> Floats:
        old = self.vectors[: self.count]
        for _ in range(2):
            if len(self.sizes) == 1:
                vector = vector - (old @ vector) @ old
            else:
                overlaps = self.adder @ (old * vector).T
                vector = vector - np.einsum("ij,ji->i", overlaps[self.block], old)
        return vector
