"""A penalised fit, and the path along which its penalty was chosen."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._typing import Axes, Bools, Floats
from hlikmodels.engine.optimise import Convergence
from hlikmodels.engine.spec import Spec
from hlikmodels.exceptions import HlikWarning
from hlikmodels.inference.hypotheses import wald_limits
from hlikmodels.inference.selected import Selected
from hlikmodels.inference.tuning import Tuning
from hlikmodels.inference.validation.optimism import Refit
from hlikmodels.reporting import plots
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.formatting import flat_names
from hlikmodels.reporting.panels import Panel, TableOptions
from hlikmodels.results.base import Fitted, Results
from hlikmodels.results.cox import CoxResults
from hlikmodels.results.effects.views import label_effects
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.multistate import MultiStateResults
from hlikmodels.results.prediction.answers import WHY_NO_TESTS, Predictions, borrowed
from hlikmodels.results.tabulation.sources import penalised_panels
from hlikmodels.saving.fits import saved_penalised
from hlikmodels.saving.saveable import Saveable
from hlikmodels.saving.values import Tagged

_INFERENCE = {"tvalues", "pvalues", "tests", "t_test", "wald_test"}
_ONLY_SELECTED = f"{WHY_NO_TESTS} A selection from an early file must be made again to have them."


def _without_limits(options: dict[str, Any]) -> dict[str, Any]:
    if options.keys() & {"alpha", "conf_type"}:
        raise ValueError(WHY_NO_TESTS)
    return options


@dataclass(frozen=True, eq=False)
class PenaltyPath(Saveable, saved_as="penalty path"):
    """A penalty, and the `path` of coefficients along which `alpha` was chosen by any `tuning`.

    If the columns were standardised, they were divided by their `spread`. The `recipe` repeats the
    search on other rows; early files have none. The HL penalty has a `shape`, and a `selection` of
    variables has errors.
    """

    penalty: str
    alpha: float
    L1_wt: float
    path: pd.DataFrame
    loglikes: Floats
    tuning: Mapping[str, Any] | None
    unpenalised: Bools
    spread: Floats | None
    warnings: tuple[HlikWarning, ...]
    recipe: Mapping[str, Any] | None = None
    shape: float | None = None
    selection: Mapping[str, Any] | None = None

    @property
    def selected(self) -> Selected | None:
        return None if self.selection is None else Selected(**self.selection)

    def candidates(self, labelled: LabelledFit) -> Bools:
        """Mark the slopes of `params`, and any other coefficients that have a penalty."""
        marked = ~self.unpenalised
        marked[labelled.shown] = True
        return marked & ~labelled.intercepts

    @property
    def criterion(self) -> Tuning | None:
        return None if self.tuning is None else Tuning(**self.tuning)


class RegularizedResults(Fitted):
    """A penalised fit. It cannot be changed, and can be pickled.

    It predicts as ``model.fit()`` does, but without standard errors or limits. Only a fit from
    `select_variables` has `bse`, `cov_params` and `conf_int`, and none has p-values.

    Attributes
    ----------
    penalty : str
        "ridge", "elastic net", "lasso", "adaptive lasso", "SCAD" or "HL".
    alpha, L1_wt : float
        The strength of the penalty, given or chosen, and the share of it that is not ridge.
    shape : float or None
        The w of the HL penalty, given or chosen.
    llf : float
        The log-likelihood at the estimates, without the penalty; with random effects the marginal.
    convergence : Convergence
    warnings : tuple
        Those that the fit raised; the summary repeats them.
    """

    penalty: str
    alpha: float
    L1_wt: float
    shape: float | None
    llf: float
    convergence: Convergence
    warnings: tuple[HlikWarning, ...]

    def __init__(self, held: Results, search: PenaltyPath, printed: Summary | None = None) -> None:
        """The model's ordinary results are `held` at the estimates."""
        super().__init__(held._labelled)
        self._held, self._search = held, search
        self._printed = printed  # the summary of a fit that was saved without its data
        chosen = ("penalty", "alpha", "L1_wt", "shape", "warnings")
        vars(self).update({name: getattr(search, name) for name in chosen})
        vars(self).update(llf=float(self._labelled.fit.loglike), convergence=held.convergence)

    @property
    def params(self) -> pd.Series:
        """The coefficients, in the units of the data; exactly 0 if not selected."""
        return self._held.params

    @property
    def selected(self) -> list[Any]:
        """The names of the coefficients that are not 0, without intercepts.

        Those of a zero part count only if they have a penalty.
        """
        labelled = self._labelled
        counted = self._search.candidates(labelled)
        return list(labelled.names[counted & (labelled.fit.coefficients != 0)])

    @property
    def thresholds(self) -> pd.DataFrame:
        """An ordinal model's ``estimate`` of each θⱼ; after a selection, also its ``se``."""
        return self._part("thresholds", "family='ordinal'")

    @property
    def nominal_params(self) -> pd.DataFrame:
        """What each column of ``nominal=`` adds to each threshold, as in `thresholds`."""
        return self._part("nominal", "nominal=")

    @property
    def zero_params(self) -> pd.DataFrame:
        """The coefficients of the zero part, as in `thresholds`."""
        return self._part("zero", "zero_inflation= or hurdle=")

    @property
    def dispersion_params(self) -> pd.DataFrame:
        """The ``estimate`` of each coefficient of the log dispersion, if the likelihood has one."""
        return self._further("dispersion")

    @property
    def scale_params(self) -> pd.DataFrame:
        """The same for the log scale of a `SurvReg`."""
        return self._further("scale")

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `cov_params`; NaN for a coefficient that was not selected."""
        return self._labelled.reported(self._placed(self._errors))

    def cov_params(self) -> pd.DataFrame:
        """Return the sandwich of Ha, Pan, Oh and Lee (2014) for the selected coefficients.

        It takes the selection and alpha as given, and says nothing of the penalty's bias. Rows and
        columns of the other coefficients are NaN.
        """
        names, shown = self.params.index, self._labelled.shown
        covariance = self._placed(self._placed(self._selection().covariance)[shown].T)[shown]
        return pd.DataFrame(covariance, names, names.copy())

    def conf_int(
        self, alpha: float = 0.05, method: str | None = None, *, predictor: str | None = None
    ) -> pd.DataFrame:
        """Return confidence intervals for the selected coefficients; NaN for the others.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.
        method : {"wald"}, optional
            By default the interval is that of a refit of the selected columns without the penalty,
            widened towards 0 to allow for their selection. "wald" is `params` ± z × `bse`, which
            allows for neither shrinkage nor selection, and often falls far short of its level.
        predictor : {"zero", "thresholds", "nominal"}, optional
            Take the coefficients of that part of the model, not those of `params`.

        Returns
        -------
        DataFrame
            Columns ``lower`` and ``upper``.
        """
        found, labelled = self._selection(), self._labelled
        if choice("method", method, (None, "wald")) is None:
            limits = found.limits(alpha)
        else:
            limits = wald_limits(labelled.fit.coefficients[found.columns], self._errors, alpha)
        part = choice("predictor", predictor, (None, *labelled.parts))
        names = labelled.parts[part].labels.copy() if part else self.params.index
        limits = self._placed(limits)[labelled.spans[part or "coefficients"]]
        return pd.DataFrame(limits, names, ["lower", "upper"])

    @property
    def n_events(self) -> int:
        """The number of events of a survival model, unweighted."""
        return self._member("n_events")

    @property
    def scale(self) -> float | pd.Series:
        """The scale of a `SurvReg`, or the residual dispersion of a model with random effects."""
        if not len(self._labelled.fit.ancillary):
            raise ValueError("The likelihood of this penalised fit has no scale to estimate.")
        return self._member("scale")

    @property
    def variance_components(self) -> pd.DataFrame:
        """The ``estimate`` of each variance and covariance of the random effects."""
        parts = self._labelled.fit.random.components
        estimates = np.concatenate([part.estimates for part in parts])
        return pd.DataFrame({"estimate": estimates}, self._labelled.component_names)

    def random_effects(self) -> pd.DataFrame:
        """Return a row for each predicted effect: ``group, term, level, estimate``."""
        estimates = [effects.ravel() for effects in self._labelled.fit.random.effect_estimates]
        return label_effects(self._labelled, estimate=np.concatenate(estimates))

    predict = borrowed(Results.predict)
    baseline_hazard = borrowed(CoxResults.baseline_hazard)

    def survival_function(self, newdata: Any = None, times: Any = None, **options: Any) -> Any:
        """As that of ``model.fit()``, but without limits, so without `alpha` and `conf_type`."""
        return self._predictions.survival_function(newdata, times, **_without_limits(options))

    def quantiles(self, newdata: Any = None, q: Any = (0.25, 0.5, 0.75), **options: Any) -> Any:
        """As those of ``model.fit()``, but without limits or their options."""
        return self._predictions.quantiles(newdata, q, **_without_limits(options))

    def cumulative_incidence(self, newdata: Any = None, times: Any = None, **options: Any) -> Any:
        """As `CompetingResults.cumulative_incidence`, but without limits or their options."""
        return self._predictions.cumulative_incidence(newdata, times, **_without_limits(options))

    state_probabilities = borrowed(MultiStateResults.state_probabilities)
    time_in_state = borrowed(MultiStateResults.time_in_state)

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients at each alpha that was tried, from the strongest penalty down."""
        return self._search.path.copy()

    @property
    def tuning(self) -> pd.DataFrame:
        """By alpha: the ``criterion``, its ``se`` if cross-validated, ``nonzero``, ``llf``."""
        found = self._tuning
        columns = {"criterion": found.values} | ({"se": found.errors} if found.folds else {})
        slopes = self._search.path.loc[:, self._search.candidates(self._labelled)]
        columns["nonzero"] = np.count_nonzero(slopes, axis=1)
        columns["llf"] = self._search.loglikes.copy()
        return pd.DataFrame(columns, self._search.path.index.copy())

    @property
    def alpha_min(self) -> float:
        """The alpha at which the criterion is least."""
        return float(self._search.path.index[self._tuning.best])

    @property
    def alpha_1se(self) -> float:
        """The largest alpha whose cross-validated deviance is within one SE of the least."""
        if not self._tuning.folds:
            raise ValueError("alpha was chosen by BIC, which has no standard error; see alpha_min.")
        return float(self._search.path.index[self._tuning.cautious])

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Draw the coefficients against alpha, on the matplotlib axes `ax`, and return those."""
        shown = self._search.path.set_axis(flat_names(self._labelled.names), axis=1)
        label = "Coefficient"
        if self._search.spread is not None:
            shown, label = shown * self._search.spread, "Coefficient per standard deviation"
        shown = shown.loc[:, self._search.candidates(self._labelled)]
        return plots.plot_path(shown, label, self.alpha, self._marks, ax)

    def plot_tuning(self, ax: Axes | None = None) -> Axes:
        """Draw the cross-validated deviance, or BIC, against alpha, as `plot_path` does."""
        found = self._tuning
        label = f"Held-out {found.name}" if found.folds else found.name
        return plots.plot_tuning(self.tuning, label, self._marks, ax)

    def summary(self) -> Summary:
        """Return the penalty, how it was chosen and the non-zero coefficients, ready to print."""
        if self._printed is not None:
            return self._printed
        held = self.model.describe(self._held, self._labelled)
        return self.model.describe_penalised(self, held, self._search)

    def __repr__(self) -> str:
        state = "" if self.converged else ", NOT CONVERGED"
        return f"<{self._title}: {self.nobs:,} rows{state}; see .summary()>"

    if not TYPE_CHECKING:  # a type checker would take every name to exist

        def __getattr__(self, name: str) -> NoReturn:
            missing = f"These results have no {name!r}."
            if name == "bse":  # its own refusal is an AttributeError, and so leads here
                raise AttributeError(f"{missing} {_ONLY_SELECTED}")
            raise AttributeError(f"{missing} {WHY_NO_TESTS}" if name in _INFERENCE else missing)

    def _panels(self, asked: TableOptions) -> list[Panel]:
        ratio = self.model.describe(self._held, self._labelled).ratio
        return penalised_panels(self, self._labelled, ratio, asked)

    def _saved(self, data: bool) -> Tagged:
        members = saved_penalised(self, self._labelled, self._search, data)
        return Tagged("penalised fit", **members)

    @property
    def _title(self) -> str:
        return f"{self.model.describe(self._held, self._labelled).title}, {self.penalty} penalty"

    @cached_property
    def _predictions(self) -> Predictions:
        return Predictions(self._labelled, errors=False)

    def _refits(self) -> tuple[Spec, Refit]:
        if (recipe := self._search.recipe) is None:
            raise ValueError(
                "This file does not say how the penalty was tuned. Fit the model again."
            )
        search = self.model.penalty_search(
            self.L1_wt, *(recipe[name] for name in ("standardize", "weights", "method"))
        )
        return search.spec, partial(search.repeated, recipe)

    def _further(self, name: str) -> pd.DataFrame:
        """Label the coefficients of a dispersion or scale."""
        parameters = self._labelled.fit.parameters
        span, given = parameters.blocks.get(name, slice(0)), self.model.design.predictors.get(name)
        names = list(given.names if given else self._labelled.parameter_names[span])
        names = ["Intercept"] if len(names) == 1 and not given else names
        return pd.DataFrame({"estimate": parameters.estimates[span]}, names)

    def _part(self, name: str, needed: str) -> pd.DataFrame:
        """Label the coefficients of a part of the model that `params` leaves out."""
        labelled = self._labelled
        if name not in labelled.parts:
            raise ValueError(f"This needs a model with {needed}.")
        columns = {"estimate": labelled.fit.coefficients.copy()}
        if self._search.selected is not None:
            columns["se"] = self._placed(self._errors)
        table = pd.DataFrame(columns).iloc[labelled.spans[name]]
        return table.set_axis(labelled.parts[name].labels.copy())

    def _member(self, name: str) -> Any:
        """Return a member that the results of only some models have."""
        if name not in dir(self._held):
            raise ValueError(f"{name} has no meaning for this model: {self._title}.")
        return getattr(self._held, name)

    def _selection(self) -> Selected:
        if (found := self._search.selected) is None:
            raise AttributeError(_ONLY_SELECTED)
        return found

    @property
    def _errors(self) -> Floats:
        return np.sqrt(self._selection().covariance.diagonal())

    def _placed(self, values: Floats) -> Floats:
        """Put the rows of the selected coefficients among NaN for the others."""
        placed = np.full((len(self._labelled.names), *values.shape[1:]), np.nan)
        placed[self._selection().columns] = values
        return placed

    @property
    def _tuning(self) -> Tuning:
        if (found := self._search.criterion) is None:
            raise ValueError("alpha was given, so there was no search along a path; leave it out.")
        return found

    @property
    def _marks(self) -> dict[str, float]:
        return {"min": self.alpha_min} | ({"1 SE": self.alpha_1se} if self._tuning.folds else {})
