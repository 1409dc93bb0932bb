"""A posterior as weighted values of the variances, in the user's terms."""

import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

from hlikmodels._typing import Bools, Floats, Ints
from hlikmodels.engine.bayes.averaging import Average
from hlikmodels.engine.bayes.hyperprior import Hyperprior
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.engine.deferred import Deferred
from hlikmodels.engine.mixed.solution import MixedSolution
from hlikmodels.engine.start import Start
from hlikmodels.inference.mixtures import Mixture, lattice_quantiles, spread_lattice, thin
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.saving.saveable import Saveable

# ruff: noqa: RUF009 (a `Deferred` is a descriptor, not a shared default)


@dataclass(frozen=True, eq=False, kw_only=True)
class Nodes(Saveable, saved_as="posterior nodes"):
    """The arrays have a row for each node."""

    weights: Floats
    means: Floats  # of the coefficients, given the node
    roots: Floats  # of their covariance
    names: tuple[str, ...]  # of the parameters after the coefficients
    ancillary: int  # how many of those come before the variances
    coordinates: Floats  # those parameters without bounds
    values: Deferred[Floats] = Deferred()  # as they are reported
    correlated: Deferred[Floats] = Deferred()  # with correlations for covariances
    smoothed: Deferred[Floats] = Deferred()  # a smooth sample, if one needs several lattice axes
    gamma: tuple[float, float] | None  # this and the next two are the `Hyperprior`'s
    kinds: np.ndarray
    scales: Floats
    on_lattice: bool
    effective: float  # this and the next are the `Average`'s
    complete: bool
    linear: bool  # whether the coefficients are integrated out exactly

    @classmethod
    def of(cls, labelled: LabelledFit, posterior: Posterior, found: Average, drawn: bool) -> Self:
        """Label the nodes that were `found`, by quadrature or else `drawn`."""
        prior, to_user = posterior.prior, labelled.fit.working.to_user
        zs, design = np.array([node.z for node in found.nodes]), labelled.model.design
        count, basis = posterior.model.ancillary_size, np.eye(0)
        predictors = labelled.model.response.predictors
        has_tail = "tail" in predictors  # whose root follows the log dispersion
        is_logged = has_tail or not (prior.dispersed or prior.squared)
        if "dispersion" in design.predictors and is_logged:
            names = [f"log dispersion: {name}" for name in design.predictors["dispersion"].names]
            basis = labelled.model.regression.predictors["dispersion"].to_user
        elif "dispersion" in predictors and is_logged and count:
            names = ["log dispersion"]
        elif count != 1 or labelled.model.further_names:
            names = [name for each in labelled.model.further_names.values() for name in each]
            names = names or [f"log scale[{j}]" for j in range(count)]
            basis = posterior.model.regression.user_ancillary(np.ones(count))[1]
        else:
            name = "dispersion" if prior.dispersed or prior.squared else "log scale"
            names = ["1/theta" if "theta" in labelled.model.scale_names else name]
        names += ["1/df"] * has_tail
        on_lattice = not (drawn or np.isfinite(found.effective))
        entangled = on_lattice and (len(basis) > 1 or "cov" in prior.kinds)
        return cls(
            weights=found.weights,
            means=np.array([node.beta for node in found.nodes]) @ to_user.T,
            roots=to_user @ np.array([node.root for node in found.nodes]),
            names=(*names, *labelled.component_names),
            ancillary=count,
            coordinates=zs,
            values=partial(_reported, prior, basis, zs, False),
            correlated=partial(_reported, prior, basis, zs, True),
            smoothed=partial(_smoothed, prior, basis, zs, found.weights) if entangled else zs[:0],
            gamma=prior.gamma,
            kinds=prior.kinds,
            scales=prior.scales,
            on_lattice=on_lattice,
            effective=found.effective,
            complete=found.complete,
            linear=posterior.linear,
        )

    @property
    def variances(self) -> Bools:
        return self.kinds == "var"

    @cached_property
    def coefficients(self) -> Mixture:
        return Mixture(self.weights, self.means, np.linalg.norm(self.roots, axis=2))

    @property
    def covariance(self) -> Floats:
        """That of the coefficients."""
        centred = self.means - self.coefficients.mean
        within = np.einsum("k,kia,kja->ij", self.weights, self.roots, self.roots)
        return within + centred.T * self.weights @ centred

    def moments(self, correlations: bool = False) -> pd.DataFrame:
        """Return the ``estimate`` and ``se`` of each parameter after the coefficients."""
        names = [re.sub(r"^cov\(", "corr(", x) if correlations else x for x in self.names]
        values = self.correlated if correlations else self.values
        mixture = Mixture(self.weights, values, np.zeros(1))
        return pd.DataFrame({"estimate": mixture.mean, "se": mixture.sd}, names)

    def quantiles(self, levels: Floats) -> Floats:
        """Return a row of the dispersion, variances and correlations for each of `levels`."""
        if not self.on_lattice:
            return np.quantile(
                self.correlated, levels, 0, weights=self.weights, method="inverted_cdf"
            )
        if len(self.smoothed):
            return np.quantile(self.smoothed, levels, 0, method="hazen")
        # Each rises with one axis of the lattice, on which its density is smooth.
        found, heaviest = [], self.weights.argmax()
        for j, (kind, least) in enumerate(zip(self.kinds, self.scales, strict=True)):
            axis, values = self.coordinates[:, j], self.correlated[:, j]
            z = lattice_quantiles(axis, self.weights, levels)
            if kind == "var":
                found.append(values[heaviest] * np.exp(z - axis[heaviest]))
            elif kind == "rho":
                found.append(least + (1 - least) * expit(z))
            else:
                found.append(np.polyval(np.polyfit(axis, values, 1), z))
        return np.transpose(found)

    def working(self, k: int, found: MixedSolution) -> Floats:
        """Return node k as the parameters of the model that was `found`."""
        model, values = found.model, self.values[k].copy()
        logged = np.flatnonzero(self.variances[: self.ancillary])
        values[logged] = np.log(values[logged])
        beta = np.linalg.lstsq(found.to_user, self.means[k])[0]
        x = Start(np.r_[beta, values]).working(model.regression, model.effects.laws, model.ranges)
        return model.domain.project(x)

    def thinned(self, most: int) -> tuple[Ints, Floats]:
        """Choose at most so many nodes, and weights with which they stand for all."""
        order = np.lexsort(self.coordinates.T)
        kept, weights = thin(self.weights[order], most)
        return order[kept], weights


def _reported(prior: Hyperprior, basis: Floats, zs: Floats, correlations: bool) -> Floats:
    values = np.array([prior.reported(z, correlations) for z in zs])
    values[:, : len(basis)] = values[:, : len(basis)] @ basis.T
    return values


def _smoothed(prior: Hyperprior, basis: Floats, zs: Floats, weights: Floats) -> Floats:
    return _reported(prior, basis, spread_lattice(zs, weights), True)
