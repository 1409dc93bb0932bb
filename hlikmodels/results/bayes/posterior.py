"""Results that are averaged over the posterior of the variances, by quadrature or by sampling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels._progress import progress
from hlikmodels._typing import Axes, Floats
from hlikmodels.engine.bayes.averaging import LEAST_EFFECTIVE, Average
from hlikmodels.engine.bayes.posterior import Posterior, conditional_fit
from hlikmodels.exceptions import (
    CollinearityWarning,
    ConvergenceWarning,
    DataWarning,
    HlikWarning,
    NotConverged,
)
from hlikmodels.inference.mixtures import Mixture
from hlikmodels.inference.quantities.variance_error import effect_moments
from hlikmodels.inference.reported import Inference
from hlikmodels.reporting import report, summary
from hlikmodels.reporting.description import PosteriorDescription
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.forest import plot_panels
from hlikmodels.reporting.formatting import flat_names, listing
from hlikmodels.reporting.labels import GivenLabels, Labels
from hlikmodels.reporting.panels import Panel, TableOptions
from hlikmodels.results.bayes.nodes import Nodes
from hlikmodels.results.competing import CompetingResults
from hlikmodels.results.cox import CoxResults
from hlikmodels.results.effects import views
from hlikmodels.results.estimates.fits import PosteriorFits
from hlikmodels.results.fitted import Fitted
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.multistate import MultiStateResults
from hlikmodels.results.prediction.answers import LEAST_CONDITIONALS, PosteriorPredictions, borrowed
from hlikmodels.results.ratio_tables import ratio_table
from hlikmodels.results.survreg import SurvRegResults
from hlikmodels.results.tabulation.sources import posterior_panels
from hlikmodels.saving.fits import saved_conditional, without_labels
from hlikmodels.saving.values import Tagged

_MOST_CONDITIONALS = 150  # fits at given variances, over which effects and predictions are mixed
_NO_TESTS = "a posterior has credible intervals, from conf_int(), in place of tests and p-values"
_NO_MAXIMUM = "a posterior averages over the variances, so it has no maximised likelihood"
_ABSENT = {
    _NO_TESTS: "tests pvalues tvalues t_test wald_test test_variances test_equal_effects "
    "bootstrap_test hauck_donner satterthwaite_df rstar pstar",
    _NO_MAXIMUM: "llf aic bic likelihoods information_criteria profile plot_profile convergence",
}

# A weight, the fit at a node's variances, and its effects' means and standard deviations.
SavedConditional = tuple[float, LabelledFit, Floats, Floats]


class PosteriorResults(Fitted):
    """A Bayesian fit, with a flat prior on the coefficients. It cannot be changed.

    Predictions, curves, forecasts and plots take the arguments of `plug_in`'s. They give posterior
    means, with the standard deviation as ``se`` and quantiles as limits. An HGLM's mean is the
    posterior mean of the linear predictor, put through the inverse link.

    Attributes
    ----------
    plug_in : MixedResults
        The empirical Bayes fit, which has the likelihoods and the tests.
    """

    method = "average"
    plug_in: MixedResults

    def __init__(
        self,
        plug_in: MixedResults,
        nodes: Nodes,
        conditionals: Sequence[SavedConditional] = (),
        description: PosteriorDescription | None = None,
        *,
        solved: Average | None = None,
    ) -> None:
        super().__init__(plug_in._labelled)
        vars(self).update(plug_in=plug_in)
        self._nodes = nodes
        self._stored = conditionals  # which stand in for the rows
        self._solved = solved  # the engine's own nodes, which a loaded fit lacks
        if description is not None:
            self._description = description

    @property
    def params(self) -> pd.Series:
        """The posterior means of the coefficients; NaN if aliased."""
        return self._labelled.reported(self._nodes.coefficients.mean)

    @property
    def bse(self) -> pd.Series:
        """Their posterior standard deviations."""
        return self._labelled.reported(self._nodes.coefficients.sd)

    def cov_params(self) -> pd.DataFrame:
        """Return the posterior covariance matrix of the coefficients."""
        aliased, names = self._labelled.fit.aliased, self._labelled.names
        covariance = np.where(aliased | aliased[:, None], np.nan, self._nodes.covariance)
        shown = self._labelled.shown
        return pd.DataFrame(covariance[shown][:, shown], names[shown].copy(), names[shown].copy())

    def other_params(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``estimate, se, lower, upper`` of any thresholds, or of a zero part."""
        check_level(alpha)
        found, labelled = self._nodes.coefficients, self._labelled
        columns = map(labelled.series, (found.mean, found.sd, *found.interval(alpha).T))
        table = pd.concat(columns, axis=1, keys=["estimate", "se", "lower", "upper"])
        return table.iloc[labelled.visible(slice(labelled.spans["coefficients"].stop, len(table)))]

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return equal-tailed credible intervals, with columns ``lower`` and ``upper``."""
        check_level(alpha)
        lower, upper = map(self._labelled.reported, self._nodes.coefficients.interval(alpha).T)
        return pd.DataFrame({"lower": lower, "upper": upper})

    @property
    def variance_components(self) -> pd.DataFrame:
        """The posterior mean, ``estimate``, and standard deviation, ``se``, of each component."""
        return self._nodes.moments().iloc[self._nodes.ancillary :]

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``estimate, median, lower, upper`` for dispersion, variances and correlations."""
        check_level(alpha)
        median, lower, upper = self._nodes.quantiles(np.array([0.5, alpha / 2, 1 - alpha / 2]))
        table = self._nodes.moments(correlations=True)[["estimate"]]
        return table.assign(median=median, lower=lower, upper=upper)

    @property
    def scale(self) -> float:
        """The posterior mean of the dispersion; 1 for a response without one."""
        if not self._nodes.ancillary:
            return 1.0
        if self._nodes.names[0] == "dispersion":
            return float(self._nodes.moments()["estimate"].iloc[0])
        return float(sum(w * self.model.label(each.fit).scale for w, each in self._conditionals()))

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects' posterior means, standard deviations and credible intervals.

        The columns are ``group, term, level, estimate, se, lower, upper``.
        """
        check_level(alpha)
        mixture = self._effects
        lower, upper = mixture.interval(alpha).T
        columns = {"estimate": mixture.mean, "se": mixture.sd, "lower": lower, "upper": upper}
        return views.label_effects(self._labelled, **columns)

    survival_function = borrowed(CoxResults.survival_function)
    hazard_ratios_over_time = borrowed(CoxResults.hazard_ratios_over_time)
    plot_hazard_ratios = borrowed(CoxResults.plot_hazard_ratios)
    quantiles = borrowed(CoxResults.quantiles)
    cumulative_incidence = borrowed(CompetingResults.cumulative_incidence)
    state_probabilities = borrowed(MultiStateResults.state_probabilities)
    time_in_state = borrowed(MultiStateResults.time_in_state)
    forecast = borrowed(MixedResults.forecast)
    relative_risks = borrowed(MixedResults.relative_risks)
    plot_survival = borrowed(SurvRegResults.plot_survival)
    hazard_function = borrowed(SurvRegResults.hazard_function)
    mean_survival = borrowed(SurvRegResults.mean_survival)
    plot_incidence = borrowed(CompetingResults.plot_incidence)
    plot_components = borrowed(MixedResults.plot_components)
    plot_forecast = borrowed(MixedResults.plot_forecast)
    plot_intervals = borrowed(MixedResults.plot_intervals)
    plot_random_effects = borrowed(MixedResults.plot_random_effects)

    def compare_intervals(
        self, alpha: float = 0.05, *, effects: bool = False, **options: Any
    ) -> pd.DataFrame:
        """As `MixedResults.compare_intervals`, from the posterior."""
        if options:
            raise ValueError(f"This fit has its posterior; {listing(options)} belongs in fit().")
        plug_in = self.model.label(self._labelled.fit, "wald")
        return views.compare_intervals(plug_in, self, alpha, effects)

    def hazard_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``HR, lower, upper``: the exponentials of `params` and of `conf_int`."""
        return self._ratios("HR", alpha)

    def time_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``TR, lower, upper`` for accelerated failure times; see `hazard_ratios`."""
        return self._ratios("TR", alpha)

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``OR, lower, upper`` under the logit link; see `hazard_ratios`."""
        return self._ratios("OR", alpha)

    def rate_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``RR, lower, upper`` under the log link; see `hazard_ratios`."""
        return self._ratios("RR", alpha)

    def plot_forest(
        self,
        names: Any = None,
        *,
        labels: GivenLabels | None = None,
        alpha: float = 0.05,
        digits: int = 2,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the coefficients with their credible intervals, as `Results.plot_forest` does."""
        asked = TableOptions(Labels(labels), alpha, None, digits)
        return plot_panels(self._panels(asked), names, digits, ax)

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
        coefficients = self.conf_int(alpha).assign(
            estimate=self.params, se=self.bse, plug_in_se=self.plug_in.bse
        )
        variances = self.variance_intervals(alpha)
        variances["se"] = self._nodes.moments(correlations=True)["se"].to_numpy()
        coefficients, variances = map(self._with_diagnostics, (coefficients, variances))
        return summary.posterior(
            self._description, coefficients, self.other_params(alpha), variances, alpha
        )

    def report(self, alpha: float = 0.05) -> str:
        """Return a paragraph for the methods section of a paper, which states the prior."""
        check_level(alpha)
        return report.posterior_paragraph(self._description, alpha)

    def study_frame(self, alpha: float = 0.05, tests: bool = True) -> pd.DataFrame:
        """Return what `hm.study` records: ``estimate, se, lower, upper``. There are no `tests`."""
        if not self.converged:  # what follows a colon differs between fits, which are to be counted
            raise NotConverged(self._doubt.partition(":")[0])
        table = pd.DataFrame({"estimate": self.params, "se": self.bse}).join(self.conf_int(alpha))
        limits = self.variance_intervals(alpha)[["lower", "upper"]]
        variances = self.variance_components.join(limits)
        return pd.concat([table.set_axis(flat_names(table.index)), variances])

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT CONVERGED"
        return f"<{self._description.title}: {self.nobs:,} rows{state}; see .summary()>"

    def __getattr__(self, name: str) -> NoReturn:
        """Say why a posterior lacks something that the plug-in fit has."""
        message = f"These results have no {name!r}"
        if name.startswith("_") or name == "plug_in" or name not in dir(self.plug_in):
            raise AttributeError(f"{message}.")
        reasons = (reason for reason, names in _ABSENT.items() if name in names.split())
        reason = next(reasons, "it belongs to a fit at one value of the variances")
        raise AttributeError(f"{message}: {reason}. The empirical Bayes fit has .plug_in.{name}.")

    def _panels(self, asked: TableOptions) -> list[Panel]:
        whole = self._nodes.coefficients
        return posterior_panels(self, self._labelled, self._description, asked, whole)

    def _saved(self, data: bool) -> Tagged:
        members: dict[str, Any] = {"plug_in": self.plug_in, "nodes": self._nodes}
        if not data:
            found = ((w, each, *effect_moments(each.fit)) for w, each in self._conditionals())
            members["conditionals"] = [saved_conditional(*each) for each in self._stored or found]
            members["description"] = without_labels(self._description, self.model)
        return Tagged("posterior", **members)

    def _refits(self) -> NoReturn:
        raise ValueError(
            "A posterior is not sampled again for each refit. Give newdata, or use .plug_in, whose "
            "predictions for a new cluster are nearly the same."
        )

    def _conditionals(self, outputs: int = 0) -> Iterator[tuple[float, LabelledFit]]:
        """Yield weights, and fits that take the variances as known.

        They are fewer where the model is large, or where each is to give many `outputs`.
        """
        if self._stored:
            yield from ((weight, each) for weight, each, *_ in self._stored)
            return
        labelled, nodes = self._labelled, self._nodes
        whole = (labelled.fit.before_limit or labelled.fit).mixed
        size = max(whole.effects.size, self.nobs, outputs)
        most = int(np.clip(2e6 // size, LEAST_CONDITIONALS, _MOST_CONDITIONALS))
        for k, weight in progress(list(zip(*nodes.thinned(most), strict=True)), "Averaging"):
            x = self._solved.nodes[k].x if self._solved else nodes.working(k, whole)
            inference = Inference(conditional_fit(whole, x), labelled.intercepts, "wald")
            yield weight, replace(labelled, inference=inference)

    @cached_property
    def _effects(self) -> Mixture:
        if self._stored:
            return Mixture.of((weight, means, sds) for weight, _, means, sds in self._stored)
        return Mixture.of((w, *effect_moments(each.fit)) for w, each in self._conditionals())

    def _ratios(self, label: str, alpha: float) -> pd.DataFrame:
        stored = self._labelled.description
        described: Any = stored or self.model.describe(self.plug_in, self._labelled)
        return ratio_table(self._labelled, described, label, self.params, self.conf_int(alpha))

    @cached_property
    def _predictions(self) -> PosteriorPredictions:
        return PosteriorPredictions(self._labelled, self._conditionals)

    @cached_property
    def _fits(self) -> PosteriorFits:
        ratio = self._description.ratio
        return PosteriorFits(
            self._labelled, ratio, self.converged, self._conditionals, self._nodes.gamma
        )

    @cached_property
    def _description(self) -> PosteriorDescription:
        plug_in = self.model.describe(self.plug_in, self._labelled)
        return self.model.describe_posterior(self, plug_in, self._method_in_words, self._nodes)

    @property
    def _method_in_words(self) -> str:
        laplace = "" if self._nodes.linear else ", Laplace's method within each"
        return f"average over {len(self._nodes.weights):,} values of the variances{laplace}"

    def _with_diagnostics(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add any columns that judge the precision of a table of the summary."""
        return table

    @property
    def _doubt(self) -> str:
        if not self._nodes.complete:
            return (
                "The fit failed at values of the variances that may carry weight, so the average "
                "leaves them out. Do not rely on these numbers; try a simpler model."
            )
        if self._nodes.effective >= LEAST_EFFECTIVE:
            return ""
        return (
            f"The quadrature is worth only {self._nodes.effective:.0f} draws: the posterior of "
            "so many variances is far from normal. Simplify the model, or use method='Gibbs'."
        )


def posterior_results(
    plug_in: MixedResults, posterior: Posterior, average: Average
) -> PosteriorResults:
    """Label what the engine found."""
    nodes = Nodes.of(plug_in._labelled, posterior, average, drawn=False)
    return PosteriorResults(plug_in, nodes, solved=average)
