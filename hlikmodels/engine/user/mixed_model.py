"""A user's likelihood with normal random effects, as a model of the mixed engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.engine.domain import Domain
from hlikmodels.engine.linalg import ascent_root, log_determinant
from hlikmodels.engine.mixed.laplace import Laplace
from hlikmodels.engine.mixed.mode import Joint, MixedModel
from hlikmodels.engine.user.grouped import GroupedResponse
from hlikmodels.latent.normal import Normal
from hlikmodels.responses.base import Response


@dataclass(frozen=True, kw_only=True)
class UserMixedModel(MixedModel):
    """Every parameter of the user's is a coefficient: the means, which `free` spans, come first."""

    grouped: GroupedResponse
    watchful: bool = False  # refuse a runaway variance; a refit fails quietly instead

    @property
    def mean_size(self) -> int:
        assert self.free is not None
        return self.free.shape[1]

    @property
    def has_loadings(self) -> bool:
        return True

    def copies(self, count: int) -> Response:
        return self.grouped  # which takes any number of η that share the parameters

    @cached_property
    def domain(self) -> Domain:
        response, whole = self.grouped, super().domain
        whole.lower[: self.p] = response.domain.lower[response.k :]
        whole.upper[: self.p] = response.domain.upper[response.k :]
        return whole

    def step_metric(self, mode: Joint, information: Floats, entries: Sequence[Floats]) -> Floats:
        """Prefer the groups' scores, as the joint Hessian misjudges what multiplies an effect.

        They say little if the groups are few, or all pull one way, or are fitted perfectly.
        """
        if self.watchful:
            _refuse_runaway(mode, self.grouped)
        moving = self.domain.lower < self.domain.upper
        held = np.diag(np.abs(information.diagonal()) * ~moving)
        joint = information * np.outer(moving, moving) + held
        if self.grouped.levels < 3 * moving.sum():
            return joint
        scores = group_scores(Laplace(mode), self.grouped) * moving[:, None]
        outer = scores @ scores.T + held
        if not np.isfinite(outer + joint).all():
            return joint
        root = ascent_root(outer)
        far = np.sum((scores.sum(axis=1) @ root) ** 2) > self.grouped.levels / 3
        # Along the ridge where loadings trade off with a variance, the joint Hessian is negative.
        if _is_definite(outer) and not _is_definite(joint):
            return outer + far * np.diag(np.abs(joint.diagonal())) / 4
        return joint if far or np.abs(root.T @ joint @ root).max() > 100 else outer


def _is_definite(matrix: Floats) -> bool:
    if not (matrix.diagonal() > 0).all():
        return False
    sizes = np.sqrt(matrix.diagonal())
    return bool(np.linalg.eigvalsh(matrix / np.outer(sizes, sizes))[0] > 1e-6)


def _refuse_runaway(mode: Joint, response: GroupedResponse) -> None:
    """Raise if an effect spreads far beyond where the likelihood bends, yet no group pins it."""
    spreads = np.concatenate([np.linalg.norm(each, axis=1) for each in mode.scaled_Z.loadings])
    steps = response.moves(mode.eta.reshape(response.width, -1))[: response.k]
    if not (wide := spreads > 2000 * np.abs(steps)).any():
        return
    curvatures = response.derivatives([mode.eta]).effect_blocks.diagonal()
    for name in np.array(response.effects)[wide & ~((curvatures * spreads**2).max(axis=0) > 100)]:
        raise ValueError(
            f"The variance of {name} grows without bound, as it does if no group's outcomes vary, "
            "so the likelihood has no maximum."
        )


def group_scores(laplace: Laplace, response: GroupedResponse) -> Floats:
    """Split the gradient of p_v by group, shape (parameters, groups)."""
    mode, derivatives, inverse = laplace.mode, laplace.derivatives, laplace.inverse
    by_row, by_effect = laplace.adjustment_gradient(inverse)
    adjoint = mode.factor.solve(by_effect + mode.gradient)
    shift = mode.scaled_Z.predictor(adjoint)
    by_slot = derivatives.gradient + by_row - derivatives.curvature(shift)
    parts = [by_slot.reshape(response.width, -1)[response.k :]]
    adjoints = laplace.model.effects.split(adjoint)
    for (law, theta, u), V, a in zip(mode.by_law, inverse.entries, adjoints, strict=True):
        assert isinstance(law, Normal)
        moments = V.reshape(law.width, law.width, -1) + (u + 2 * a)[:, None] * u
        whitener = np.linalg.inv(law.loading(theta))
        slopes = whitener @ law.covariance_slopes(theta) @ whitener.T
        parts.append(np.einsum("sab,abg->sg", slopes, moments - np.eye(law.width)[:, :, None]) / 2)
    return np.vstack(parts)


class MarginalLaplace(Laplace):
    """Takes the uncertainty of the mean parameters from their marginal covariance."""

    def __init__(self, joint: Laplace, covariance: Floats) -> None:
        super().__init__(joint.mode)
        values, vectors = np.linalg.eigh(np.nan_to_num(covariance))
        others = len(joint.mode.x) - len(covariance)
        self._root = np.pad(vectors * np.sqrt(np.abs(values)), ((0, others), (0, 0)))

    @property
    def fixed_root(self) -> Floats:
        return self._root

    @property
    def restriction(self) -> float:
        size = self.model.mean_size
        return -log_determinant(self.fixed_information[:size, :size] / (2 * np.pi)) / 2
