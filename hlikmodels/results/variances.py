"""What the results of a model gain when it has random effects."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed.effects import EffectTerm
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.surfaces.base import MixedSurface, Surface
from hlikmodels.inference.variances import ComponentProfile
from hlikmodels.inference.wald import wald_limits
from hlikmodels.latent.autoregressive import Correlated
from hlikmodels.latent.base import Components
from hlikmodels.latent.unit_root import UnitRoot
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Table
from hlikmodels.reporting.formatting import listing
from hlikmodels.reporting.report import method_in_words
from hlikmodels.results.effects.averaged import AveragedEffects
from hlikmodels.results.effects.layout import Layout
from hlikmodels.results.effects.predicted import PredictedEffects
from hlikmodels.results.limits import limits_around


class VarianceResults(AveragedEffects, PredictedEffects):
    """Variance components, predicted effects and the likelihoods of a mixed model."""

    _fit: MixedFit

    @property
    def method(self) -> str:
        """The estimation method."""
        return self._fit.method.name

    @property
    def variance_components(self) -> pd.DataFrame:
        """Each term's variances, then its covariances, with columns ``estimate`` and ``se``.

        An estimate on the boundary, such as a variance of 0, has no standard error.
        """
        fit = self._fit
        columns = {
            "estimate": np.concatenate([part.estimates for part in fit.components]),
            "se": np.concatenate(fit.component_errors),
        }
        return pd.DataFrame(columns, self._component_names)

    def test_variances(self) -> pd.DataFrame:
        """Test each variance and correlation against 0 by a likelihood ratio.

        A variance of 0 is on the boundary, so its p-value comes from an even mixture of χ²(df − 1)
        and χ²(df), where df counts the covariances that vanish with it. The likelihood is the
        restricted one, or for ML and PPL the marginal one.

        Returns
        -------
        DataFrame
            Columns ``df, lr, lr_p``.
        """
        names, profiles = self._component_profiles()
        tests = [profile.test() for profile in profiles]
        return pd.DataFrame(
            [(t.df, t.statistic, t.pvalue) for t in tests], names, ["df", "lr", "lr_p"]
        )

    def variance_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return profile-likelihood intervals for the variances and correlations.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            Columns ``estimate, lower, upper``. A limit is NaN if its refits do not converge.
        """
        check_level(alpha)
        names, profiles = self._component_profiles()
        rows = [(profile.estimate, *profile.interval(alpha)) for profile in profiles]
        return pd.DataFrame(rows, names, ["estimate", "lower", "upper"])

    def _component_profiles(self) -> tuple[list[str], list[ComponentProfile]]:
        names, profiles = [], []
        for term, (layout, part) in enumerate(
            zip(self._layouts, self._fit.components, strict=True)
        ):
            for component, (kind, columns) in enumerate(part.labels):
                names.append(layout.label("corr" if kind == "cov" else kind, columns))
                profiles.append(ComponentProfile(self._fit, term, component))
        return names, profiles

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the predicted effects, on the scale of the linear predictor.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% prediction intervals. They allow for the error of the coefficients and,
            unless ``inference="wald"``, for that of any variance that the data fix poorly.

        Returns
        -------
        DataFrame
            A row per effect, with columns ``group, term, level, estimate, se, lower, upper``.
            ``estimate`` and ``se`` take the variances as known.
        """
        parts = zip(self._layouts, self._fit.predicted_effects, strict=True)
        table = pd.concat([layout.table(*found) for layout, found in parts], ignore_index=True)
        estimates = table["estimate"].to_numpy()
        if self._variance_nodes.nodes:
            lower, upper = limits_around(estimates, self._effect_mixture, alpha).T
        else:
            lower, upper = wald_limits(estimates, table["se"].to_numpy(), alpha).T
        return table.assign(lower=lower, upper=upper)

    @property
    def likelihoods(self) -> pd.Series:
        """The log-likelihoods ``conditional``, ``h``, ``marginal`` and ``restricted``."""
        return pd.Series(asdict(self._fit.likelihoods)).drop("effective_parameters")

    @property
    def information_criteria(self) -> pd.Series:
        """The conditional, marginal and restricted AIC: ``cAIC``, ``mAIC`` and ``rAIC``."""
        fit, found = self._fit, self._fit.likelihoods
        criteria = {
            "cAIC": found.effective_parameters - found.conditional,
            "mAIC": fit.parameter_count - found.marginal - fit.loglike_error,
            "rAIC": fit.parameter_count - fit.model.p - found.restricted,
        }
        return 2 * pd.Series(criteria)

    @property
    def _component_names(self) -> list[str]:
        parts = zip(self._layouts, self._fit.components, strict=True)
        return [layout.label(*label) for layout, part in parts for label in part.labels]

    @property
    def _refit_cost(self) -> float:
        return 10 * super()._refit_cost

    def _build_surface(self) -> Surface:
        return MixedSurface(self._fit.ml_fit)

    def _method_facts(self) -> list[tuple[str, str]]:
        method = self._fit.method
        reml = self._fit.is_restricted_gaussian and method.name.startswith("HL")
        name = "REML" if reml else method.name
        return [("Method", f"{name} ({method.detail})" if method.detail else name)]

    def _report_method(self) -> str:
        method, reml = self._fit.method, self._fit.is_restricted_gaussian
        text = method_in_words("REML" if reml and method.name != "EQL" else method.name)
        return f"{text} ({method.detail})" if method.detail else text

    def _sections(self) -> list[Block]:
        return [*super()._sections(), Table(self._component_cells(), "Variance components")]

    def _component_cells(self) -> pd.DataFrame:
        components, rows = self.variance_components, []
        for layout, law, part in zip(
            self._layouts, self._fit.effects.laws, self._fit.components, strict=True
        ):
            for (kind, columns), estimate in zip(part.labels, part.estimates, strict=True):
                rows.append(
                    self._component_row(layout, law.name, kind, columns, estimate, part.estimates)
                )
        cells = pd.DataFrame(rows, components.index).fillna("")
        cells.insert(2, "estimate", fmt.column(components["estimate"]))
        cells.insert(3, "SE", ["" if x == "NaN" else x for x in fmt.column(components["se"])])
        return cells

    @staticmethod
    def _component_row(
        layout: Layout,
        law: str,
        kind: str,
        columns: tuple[int, ...],
        estimate: float,
        every: Floats,
    ) -> dict[str, Any]:
        row = {"law": law, "levels": f"{len(layout.levels):,}"}
        if kind == "var":
            return row | {"SD": fmt.number(np.sqrt(estimate))}
        spread = np.sqrt(every[list(columns)].prod()) if kind == "cov" else 0
        return {"law": "", "levels": ""} | (
            {"correlation": f"{estimate / spread:.3f}"} if spread else {}
        )

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        remarks += filter(None, (layout.note for layout in self._layouts))
        if self._fit.method is not self._fit.ml_method and len(self._names):
            remarks.append("The LR and score tests come from maximum-likelihood refits.")
        if abs(error := self._fit.loglike_error) > 0.005:
            remarks.append(
                "AIC and BIC allow for the error of the log-likelihood's approximation, which is "
                f"{error:.2f}."
            )
        terms = zip(self._fit.effects.terms, self._fit.components, strict=True)
        remarks += filter(None, (_limit_in_words(term, part) for term, part in terms))
        boundary = np.concatenate([part.boundary for part in self._fit.components])
        if boundary.any():
            remarks.append(
                f"Boundary fit for {listing(np.array(self._component_names)[boundary])}: the data "
                "are best explained by a variance of 0 or a perfect correlation. That is a valid "
                "estimate, but it has no standard error."
            )
        if self._poorly_fixed.any():
            remarks.append(
                f"The data fix {listing(np.array(self._component_names)[self._poorly_fixed])} "
                "poorly; intervals of random effects and predictions allow for that."
            )
        return remarks


def _limit_in_words(term: EffectTerm, part: Components) -> str:
    """Say what model an autoregression has become, if its correlation is at a limit."""
    law = term.law
    series, rho = law.name == "ar1", part.estimates[-1]
    if isinstance(law, UnitRoot) and part.estimates[0]:
        model = "a random walk" if series else "an intrinsic autoregression"
        if rho < 0:
            model += " with alternating signs"
        meaning = "the variance of a step" if series else "its variance"
        absorbed = "level" if rho > 0 else "alternation"
        model += f", whose mean {absorbed} is in the fixed terms"
    elif isinstance(law, Correlated) and law.at_limit(part):
        model = f"one effect for each {'series' if series else 'piece of the map'}"
        if rho < 0:
            model += ", with alternating signs"
        meaning = "the variance of that effect"
    else:
        return ""
    return f"At rho = {rho:g}, {term.name} is {model}. var({term.name}) is {meaning}."
