"""Results that are averaged over the posterior of the variances, by quadrature or by sampling."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels._progress import progress
from hlikmodels._typing import Floats
from hlikmodels.engine.bayes.averaging import LEAST_EFFECTIVE, Average
from hlikmodels.engine.bayes.posterior import Posterior
from hlikmodels.exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    DataWarning,
    HlikWarning,
)
from hlikmodels.inference.mixtures import Mixture, lattice_quantiles, smoothed, thin
from hlikmodels.results.bayes import summary as posterior_summary
from hlikmodels.results.effects.views import LatentViews
from hlikmodels.results.glm.hierarchical import HGLMResults
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.reporting.document import Summary
from hlikmodels.results.reporting.formatting import listing

_MOST_CONDITIONALS = 150  # fits at given variances, over which effects and predictions are mixed


class PosteriorResults(LatentViews):
    """A Bayesian fit, with a flat prior on the coefficients. It cannot be changed.

    Attributes
    ----------
    model : object
    nobs : int
    plug_in : MixedResults
        The empirical Bayes fit, which has the likelihoods and the tests.
    """

    method = "average"
    plug_in: MixedResults

    def __init__(self, plug_in: MixedResults, posterior: Posterior, average: Average) -> None:
        super().__init__(plug_in.model, plug_in.nobs, plug_in=plug_in)
        self._posterior, self._average = posterior, average
        self._title = f"{plug_in._title}: posterior"

    @property
    def params(self) -> pd.Series:
        """The posterior means of the coefficients; NaN if aliased."""
        return self.plug_in._series(self._coefficients.mean)

    @property
    def bse(self) -> pd.Series:
        """Their posterior standard deviations."""
        return self.plug_in._series(self._coefficients.sd)

    def cov_params(self) -> pd.DataFrame:
        """Return the posterior covariance matrix of the coefficients."""
        weights, centred = self._average.weights, self._coefficients.means - self.params.to_numpy()
        within = np.einsum("k,kia,kja->ij", weights, self._roots, self._roots)
        return pd.DataFrame(within + centred.T * weights @ centred, *[self.params.index] * 2)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return equal-tailed credible intervals, with columns ``lower`` and ``upper``."""
        check_level(alpha)
        limits = self._coefficients.limits(alpha)
        return pd.DataFrame({name: self.plug_in._series(ends) for name, ends in limits.items()})

    @property
    def variance_components(self) -> pd.DataFrame:
        """The posterior mean, ``estimate``, and standard deviation, ``se``, of each component."""
        return self._moments().iloc[self._posterior.model.own_size :]

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``estimate, median, lower, upper`` for dispersion, variances and correlations."""
        check_level(alpha)
        moments = self._moments(correlations=True)
        quantiles = self._quantiles(np.array([0.5, alpha / 2, 1 - alpha / 2]))
        table = pd.DataFrame(quantiles.T, moments.index, ["median", "lower", "upper"])
        return pd.concat([moments["estimate"], table], axis=1)

    @property
    def scale(self) -> float:
        """The posterior mean of the dispersion; 1 for a response without one."""
        if self._posterior.prior.dispersed:
            return float(self._moments()["estimate"].iloc[0])
        if not self._posterior.model.own_size:
            return 1.0
        return float(sum(weight * fit.scale for weight, fit in self._conditionals()))

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects' posterior means, standard deviations and credible intervals.

        The columns are ``group, term, level, estimate, se, lower, upper``.
        """
        check_level(alpha)
        mixture = self._effects
        table = self.plug_in.random_effects()
        return table.assign(estimate=mixture.mean, se=mixture.sd, **mixture.limits(alpha))

    @property
    def fittedvalues(self) -> pd.Series:
        """The predictions for the rows of the fit."""
        return self.predict()

    def predict(
        self,
        newdata: Any = None,
        kind: str | None = None,
        *,
        se: bool = False,
        interval: str | None = None,
        alpha: float = 0.05,
        random: bool = True,
    ) -> Any:
        """Predict as `plug_in` does, but from the posterior.

        For an HGLM, the estimate is the posterior mean of the linear predictor, put through the
        inverse link unless ``kind="link"``; the limits are posterior quantiles. Other models give
        the posterior mean of their point predictions.
        """
        plug_in = self.plug_in
        arguments = (newdata,) if kind is None else (newdata, kind)
        if not isinstance(plug_in, HGLMResults):
            if se or interval is not None or not random:
                raise ValueError(
                    "se=, interval= and random= are for an HGLM; see .plug_in.predict()."
                )
            return sum(weight * fit.predict(*arguments) for weight, fit in self._conditionals())
        # The plug-in fit checks the arguments, and labels the rows.
        table = plug_in.predict(*arguments, se=se, interval=interval, alpha=alpha, random=random)
        rows, parts = plug_in._rows(newdata, random=random), []
        for weight, fit in self._conditionals():
            variances = fit._predictor_variances(rows) if table.ndim == 2 else 0.0
            if interval == "prediction":
                variances = variances + fit._new_dispersions(newdata, rows, random)
            parts.append((weight, fit._linear_predictor(rows), np.sqrt(variances)))
        mixture = Mixture(*map(np.array, zip(*parts, strict=True)))
        eta, on_link = mixture.mean, kind in ("link", "linear")
        estimate = eta if on_link else plug_in._mean(eta)
        if table.ndim == 1:
            return plug_in._by_row(rows, estimate)
        errors, limits = mixture.sd, np.column_stack([*mixture.limits(alpha).values()])
        if not on_link:
            limits = np.sort(plug_in._mean(limits, ends=True), axis=1)
            errors = errors * np.abs(self.model.response.family.link.mean_jet(eta)[1])
        return plug_in._by_row(rows, np.column_stack([estimate, errors, limits]), table.columns)

    @property
    def converged(self) -> bool:
        """Whether the quadrature, or the chains, can be trusted."""
        return not self._doubt

    @cached_property
    def warnings(self) -> tuple[HlikWarning, ...]:
        """The warnings that `fit` raised; the summary repeats them."""
        found = [
            w for w in self.plug_in.warnings if isinstance(w, DataWarning | CollinearityWarning)
        ]
        return (*found, ConvergenceWarning(self._doubt)) if self._doubt else tuple(found)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return posterior means, standard deviations and credible intervals, with the prior."""
        return posterior_summary.summary(self, alpha)

    def report(self, alpha: float = 0.05) -> str:
        """Return a paragraph for the methods section of a paper, which states the prior."""
        check_level(alpha)
        return posterior_summary.paragraph(self, alpha)

    def _both_ways(self, **options: Any) -> tuple[Any, Any]:
        if options:
            raise ValueError(f"This fit has its posterior; {listing(options)} belongs in fit().")
        return self.plug_in, self

    @property
    def _doubt(self) -> str:
        if not self._average.complete:
            return (
                "The fit failed at values of the variances that may carry weight, so the average "
                "leaves them out. Do not rely on these numbers; try a simpler model."
            )
        if self._average.effective >= LEAST_EFFECTIVE:
            return ""
        return (
            f"The quadrature is worth only {self._average.effective:.0f} draws: the posterior of "
            "so many variances is far from normal. Simplify the model, or use method='Gibbs'."
        )

    @cached_property
    def _roots(self) -> Floats:
        return self.plug_in._fit.to_user @ np.array([node.root for node in self._average.nodes])

    @cached_property
    def _coefficients(self) -> Mixture:
        means = np.array([node.x[: self._posterior.model.p] for node in self._average.nodes])
        sds = np.linalg.norm(self._roots, axis=2)
        return Mixture(self._average.weights, means @ self.plug_in._fit.to_user.T, sds)

    def _reported(self, zs: Iterable[Floats], correlations: bool = False) -> Floats:
        """Put each of `zs` in the user's terms."""
        values = np.array([self._posterior.prior.reported(z, correlations) for z in zs])
        if self._dispersion_names:
            own = slice(len(self._dispersion_names))
            values[:, own] = values[:, own] @ self.model.dispersion_basis.T
        return values

    @property
    def _dispersion_names(self) -> list[str]:
        """The coefficients of a ``dispersion=`` formula, unless it is one common variance."""
        also, prior = self.model.design.also, self._posterior.prior
        return list(also[0].names) if also and not (prior.dispersed or prior.squared) else []

    def _moments(self, correlations: bool = False) -> pd.DataFrame:
        prior = self._posterior.prior
        own = [f"log dispersion: {name}" for name in self._dispersion_names]
        if prior.model.own_size and not own:
            own = ["1/theta" if prior.squared else "dispersion" if prior.dispersed else "log scale"]
        if prior.model.own_size > len(own):
            own = [f"log scale[{j}]" for j in range(prior.model.own_size)]
        names = self.plug_in._component_names
        if correlations:
            names = [re.sub(r"^cov\(", "corr(", name) for name in names]
        values = self._reported((node.z for node in self._average.nodes), correlations)
        mixture = Mixture(self._average.weights, values, np.zeros(1))
        return pd.DataFrame({"estimate": mixture.mean, "se": mixture.sd}, own + names)

    def _quantiles(self, levels: Floats) -> Floats:
        """Return a row of the dispersion, variances and correlations for each of `levels`."""
        zs, weights = np.array([node.z for node in self._average.nodes]), self._average.weights
        values = self._reported(zs, True)
        if self.method != "average" or np.isfinite(self._average.effective):
            return np.quantile(values, levels, 0, weights=weights, method="inverted_cdf")
        # Each rises with one axis of the lattice, but for the coefficients of a dispersion.
        along = np.transpose([lattice_quantiles(z, weights, levels) for z in zs.T])
        found, mixed = self._reported(along, True), slice(len(self._dispersion_names))
        if len(self._dispersion_names) > 1:
            found[:, mixed] = [smoothed(values[:, mixed], weights).quantile(x) for x in levels]
        return found

    def _conditionals(self) -> Iterator[tuple[float, Any]]:
        """Yield weights, and results that take the variances as known."""
        nodes, size = self._average.nodes, max(self._posterior.model.effects.size, self.nobs)
        most = int(np.clip(2e6 // size, 25, _MOST_CONDITIONALS))
        order = np.lexsort(np.array([node.z for node in nodes]).T)
        kept, weights = thin(self._average.weights[order], most)
        for k, weight in progress(list(zip(order[kept], weights, strict=True)), "Averaging"):
            yield weight, self.model._label(self._posterior.conditional(nodes[k].x))

    @cached_property
    def _effects(self) -> Mixture:
        parts = []
        for weight, fit in self._conditionals():
            terms = zip(self.model.layouts, fit._fit.predicted_effects, strict=True)
            parts.append(
                (weight, *np.hstack([[*map(layout.listed, pair)] for layout, pair in terms]))
            )
        return Mixture(*map(np.array, zip(*parts, strict=True)))
