"""Results of hierarchical generalised linear models."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arrays import blocks, row_dots
from hlikmodels._threads import numerics
from hlikmodels._typing import Floats
from hlikmodels.engine.mixed import methods
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.surfaces.base import Surface
from hlikmodels.engine.variants.double_fit import DoubleFit
from hlikmodels.engine.variants.extended_fit import ExtendedFit
from hlikmodels.formula import Rows
from hlikmodels.inference.delta import covariance_root
from hlikmodels.inference.predictor_error import variance_given_beta
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Table
from hlikmodels.results.glm.base import GeneralisedResults
from hlikmodels.results.glm.prediction import unexplained
from hlikmodels.results.higher_order import HigherOrder
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.mixed import MixedResults


class HGLMResults(MixedResults, GeneralisedResults):
    """A fitted hierarchical generalised linear model."""

    _title = "Hierarchical generalised linear model"
    _fit: MixedFit

    @property
    def scale(self) -> float:
        """The residual dispersion; where it differs between rows, its geometric mean."""
        return float(np.exp(self._log_dispersions.mean())) if self._response.is_dispersed else 1.0

    @property
    def llf(self) -> float:
        """The marginal log-likelihood, or REML's restricted one; NaN for a quasi family."""
        return super().llf if self._response.has_likelihood else np.nan

    @property
    def likelihoods(self) -> pd.Series:
        """The log-likelihoods ``conditional``, ``h``, ``marginal`` and ``restricted``."""
        return super().likelihoods * (1 if self._response.has_likelihood else np.nan)

    @property
    def information_criteria(self) -> pd.Series:
        """The conditional, marginal and restricted AIC: ``cAIC``, ``mAIC`` and ``rAIC``."""
        return super().information_criteria * (1 if self._response.has_likelihood else np.nan)

    @property
    def df_resid(self) -> int:
        """The rows that have weight, less the coefficients and variance parameters."""
        return self._response.used_rows - self._fit.parameter_count

    @property
    def satterthwaite_df(self) -> pd.Series:
        """lmerTest's degrees of freedom for a linear mixed model; infinite for other models.

        `denominator_df` has those behind the p-values and intervals of any model.
        """
        labelled = self._labelled
        return labelled.series(labelled.inference.satterthwaite_df(np.eye(len(labelled.names))))

    @property
    def dispersion_params(self) -> pd.DataFrame:
        """The coefficients of the log dispersion, with columns ``estimate`` and ``se``.

        A negative binomial's dispersion is 1/θ. A family without dispersion has no rows.
        """
        ancillary, also = self._fit.ancillary, self._design.also
        if not len(ancillary):
            return pd.DataFrame({"estimate": ancillary, "se": ancillary})
        if self._has_theta:
            with np.errstate(divide="ignore"):
                estimates, errors = [-np.log(self.theta)], [self.theta_se / self.theta]
        else:
            basis = self.model.dispersion_basis
            estimates = basis @ ancillary
            errors = np.sqrt((basis @ self._ancillary_covariance @ basis.T).diagonal())
        names = list(also[0].names) if also else ["Intercept"]
        return pd.DataFrame({"estimate": estimates, "se": errors}, names)

    @property
    def fitted_dispersion(self) -> pd.Series:
        """Each row's dispersion, before it is divided by the row's weight."""
        values = np.exp(self._log_dispersions) * np.ones(self.nobs)
        return self._by_row(self._design, values, "dispersion")

    @property
    def dispersion_components(self) -> pd.DataFrame:
        """The `variance_components` of the random terms of a double HGLM's log dispersion."""
        return self._spread.variance_components

    def dispersion_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the `random_effects` of a double HGLM's log dispersion.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% prediction intervals.
        """
        return self._spread.random_effects(alpha)

    @property
    def _spread(self) -> MixedResults:
        if not isinstance(self._fit, DoubleFit):
            raise ValueError("The dispersion has no random term, as in dispersion='~ (1|id)'.")
        model = SimpleNamespace(design=self._design.also[0], layouts=self.model.dispersion_layouts)
        return MixedResults(LabelledFit.of(model, self._fit.spread, self._inference))

    @property
    def _log_dispersions(self) -> Floats:
        response: Any = self._fit.model.regression.response
        return response.log_dispersions(self._fit.ancillary)

    @property
    def _ancillary_covariance(self) -> Floats:
        fit = self._fit
        if isinstance(fit, ExtendedFit | DoubleFit) and self._response.is_dispersed:
            return fit.ancillary_covariance
        return fit.dispersion_covariance[: len(fit.ancillary), : len(fit.ancillary)]

    def _build_surface(self) -> Surface:
        self._require_likelihood()
        if isinstance(self._fit, DoubleFit):
            return HigherOrder._build_surface(self)
        return super()._build_surface()

    @numerics
    def _predictor_variances(self, rows: Rows) -> Floats:
        if not rows.random:
            return super()._predictor_variances(rows)
        laplace, p = self._fit.laplace, self._fit.model.p
        if rows is self._design:
            reach, variances = laplace.mode.scaled_Z.predictor, laplace.inverse.by_row.copy()
        else:
            Z, new = self._reach(rows)
            reach, variances = Z.dot, variance_given_beta(laplace, Z) + new
        X, root = (
            self._fit.working_columns(rows.X),
            covariance_root(self._fit.working_covariance[:p, :p]),
        )
        for columns in blocks(root.shape[1], len(variances), 1 << 22):
            # The predicted effects make up for part of any error in β.
            part = root[:, columns]
            errors = X @ part - reach(laplace.projection.absorbed[:, :p] @ part)
            variances += row_dots(errors, errors)
        return variances

    def _deletions(self) -> tuple[Floats, Floats]:
        fit = self._fit
        derivatives, root = fit.laplace.rows, fit.to_user @ fit.laplace.fixed_root[: fit.model.p]
        forces = derivatives.gradient / unexplained(
            derivatives.weights * fit.laplace.joint_inverse.by_row
        )
        return forces[:, None] * (fit.laplace.fixed_roots[1] @ root.T), np.linalg.norm(root, axis=1)

    def _new_dispersions(self, newdata: Any, rows: Rows, random: bool) -> Floats | float:
        if not random:
            raise ValueError(
                "A new observation has random effects, so interval='prediction' needs random=True. "
                "For a new group, give it a level that the fit has not seen."
            )
        if not self._design.also or newdata is None:
            return np.exp(self._log_dispersions)
        given = self._design.also[0].replay(newdata)
        log_phi = given.X @ self.dispersion_params["estimate"].to_numpy()
        log_phi += 0 if given.offset is None else given.offset
        if given.random:
            spread = self._spread
            for k, (law, theta, _) in enumerate(spread._fit.laplace.mode.by_law):
                effects = spread._fit.effect_estimates[k]
                log_phi += spread._layouts[k].contribution(given.random[k], effects, law, theta)
        return self._by_row(given, np.exp(log_phi)).to_numpy()[rows.kept]

    def _outcome_facts(self) -> list[tuple[str, str]]:
        facts = super()._outcome_facts()
        if self._design.also:
            facts.append(("Log dispersion", self._design.also[0].formula))
        elif self._response.family.name == "gaussian":
            spread = f"{fmt.number(self.scale)} (SD {fmt.number(self.scale**0.5)})"
            facts.append(("Residual variance", spread))
        elif self._response.is_dispersed:
            facts.append(("Dispersion", fmt.number(self.scale)))
        return facts

    def _sections(self) -> list[Block]:
        sections = super()._sections()
        if self._design.also and len(self._fit.ancillary):
            cells = self.dispersion_params.apply(fmt.column).set_axis(["coef", "SE"], axis=1)
            sections.append(Table(cells, "Log dispersion"))
        if isinstance(self._fit, DoubleFit):
            cells = self._spread._component_cells()
            sections.append(Table(cells, "Variance components of the log dispersion"))
        return sections

    def _remarks(self) -> list[str]:
        remarks, df = super()._remarks(), self.satterthwaite_df[~self._corrected].dropna()
        if np.isfinite(df).any():
            low, high = f"{df.min():,.1f}", f"{df.max():,.1f}"
            which = "Unmarked Wald" if self._corrected.any() else "Wald"
            remarks.append(
                f"{which} p-values and intervals use Satterthwaite's degrees of freedom: "
                f"{low if low == high else f'from {low} to {high}'}. Where the clusters are "
                "few, so do the LR and score p-values."
            )
        return remarks

    def _report_details(self) -> list[str]:
        sentences = super()._report_details()
        if self.model.random != "normal":
            sentences.append(f"The random effects followed the {self.model.random} law.")
        if self._design.also:
            sentences.append(f"The log dispersion was modelled as {self._design.also[0].formula}.")
        if methods.is_linear(self._fit.model) and not self._needs_likelihood.all():
            sentences.append("Degrees of freedom were Satterthwaite's.")
        return sentences
