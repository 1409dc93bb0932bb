"""Results of parametric survival models."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from hlikmodels._arguments import choice
from hlikmodels._threads import numerics
from hlikmodels._typing import Bools, Floats, lazy
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.linalg import ascent_root
from hlikmodels.engine.variants.scale_fit import RecentredFit
from hlikmodels.formula import Rows
from hlikmodels.inference.delta import covariance_root
from hlikmodels.inference.predictor_error import variance_given_beta
from hlikmodels.inference.survival import censored_residuals
from hlikmodels.inference.wald import wald_limits
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting.document import Block, Summary, Table
from hlikmodels.reporting.styles.lifereg import lifereg, logged_loglike
from hlikmodels.results.cox.base import concordance_of
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.ratios import HazardRatios, TimeRatios
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.survival import SurvRegReplica
from hlikmodels.results.survreg.prediction import SurvRegPrediction

_KINDS = (*censored_residuals.KINDS, "dfbeta", "dfbetas")


class SurvRegResults(SurvRegPrediction, HazardRatios, TimeRatios):
    """A fitted parametric survival model."""

    @lazy
    def _title(self) -> str:
        name, response = self.model.family.title, self._response
        kind = "accelerated failure time" if response.logged else "censored regression"
        kind = "proportional hazards" if response.hazard else kind
        title = f"{name[0].upper()}{name[1:]} {kind} model"
        if not self._design.random:
            return title
        return (
            f"{title} with {'gamma frailty' if self.model.frailty == 'gamma' else 'random effects'}"
        )

    @lazy
    def _ratio(self) -> str | None:
        return "HR" if self._response.hazard else "TR" if self._response.logged else None

    @property
    def llf(self) -> float:
        """The log-likelihood of the time; of its log for SAS, unless there are random effects."""
        as_sas = self.model.convention == "sas" and not self._design.random
        return logged_loglike(self) if as_sas else super().llf

    @property
    def n_events(self) -> int:
        """The rows that are not right-censored, unweighted."""
        return int(np.isfinite(self._response.upper).sum())

    @property
    def scale(self) -> Any:
        """The scale of the errors, as in R, or 1/shape; with ``strata()``, a Series."""
        if self._design.strata is not None:
            return pd.Series(np.exp(self._ancillary), self._design.strata.levels.copy())
        return float(self._response.scale or np.exp(self._ancillary[0]))

    def scale_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each estimated scale and, for the Weibull, the shape 1/scale.

        Parameters
        ----------
        alpha : float
            0.05 gives 95% intervals, which are symmetric on the log scale.

        Returns
        -------
        DataFrame
            Columns ``estimate, se, lower, upper``. It is empty if the scale is fixed.
        """
        logs, strata = self._ancillary, self._design.strata
        errors = np.sqrt(self._joint_covariance.diagonal()[self._fit.regression.p :])
        places = [""] * len(logs) if strata is None else [f", {x}" for x in strata.levels]
        names = [f"scale{place}" for place in places]
        if self.model.dist == "weibull":
            names += [f"shape{place}" for place in places]
            logs, errors = np.append(logs, -logs), np.tile(errors, 2)
        with np.errstate(over="ignore", invalid="ignore"):
            values, limits = np.exp(logs), np.exp(wald_limits(logs, errors, alpha))
            table = np.column_stack([values, values * errors, limits])
        return pd.DataFrame(table, names, ["estimate", "se", "lower", "upper"])

    @numerics
    def residuals(self, kind: str = "response") -> Any:
        """Return residuals, given any random effects.

        Parameters
        ----------
        kind : str
            "response" (on the scale of time), "standardized" (the error z), "deviance" and
            "working" are R's. "cox_snell" is the cumulative hazard since entry, and "martingale"
            its difference from the events, which for left and interval censoring is its expected
            value. "dfbeta" and "dfbetas" give a column for each coefficient and log scale.

        Returns
        -------
        Series or DataFrame
            With the index of the data, and NaN for rows that were not used.
        """
        kind = choice("kind", kind, _KINDS)
        if kind in ("dfbeta", "dfbetas"):
            return self._influence(standardised=kind == "dfbetas")
        eta = self._linear_predictor(self._design)
        values = censored_residuals.Residuals(self._response, eta, self._ancillary)
        return self._by_row(self._design, getattr(values, kind), kind)

    def concordance(self) -> pd.Series:
        """Return Harrell's C for the linear predictor, as `CoxResults.concordance` does."""
        ends, eta = self._design.survival, self._linear_predictor(self._design)
        if ends.upper is not None:
            raise ValueError(
                "Concordance needs the order of the events, which left and interval censoring hide."
            )
        risk = eta if self._response.hazard else -eta
        return concordance_of(self._design, risk, ends.stop, ends.status)

    def _influence(self, standardised: bool) -> pd.DataFrame:
        scores, root = self._whitened_scores()
        scale = np.linalg.norm(root, axis=1) if standardised else np.ones(len(root))
        scale[: len(self._names)][~np.isfinite(self.params)] = np.nan
        scales = [f"log({name})" for name in self.scale_table().index[: len(self._ancillary)]]
        return self._by_row(self._design, scores @ root.T / scale, [*self._names, *scales])

    def _whitened_scores(self) -> tuple[Floats, Floats]:
        """Return the rows' scores along a root of the covariance, and that in the user's terms."""
        fit = self._fit
        assert isinstance(fit, FixedFit)
        root = covariance_root(fit.model_covariance)
        to_user = block_diag(fit.to_user, np.eye(len(self._ancillary)))
        return fit.point.score_residuals(root), to_user @ root

    def _styles(self) -> dict[str, Callable[[Any, float], Summary]]:
        beyond_lifereg = self._design.random or self._response.hazard
        return super()._styles() | ({} if beyond_lifereg else {"sas": lifereg})

    def _replica(self) -> Replica:
        return SurvRegReplica(self)

    def _tally(self, rows: Bools) -> str:
        left = np.isinf(self._response.lower[rows])
        if len(left) and left.all():
            return "only left-censored values"
        return fmt.count(np.isfinite(self._response.upper[rows]).sum(), "event")

    def _outcome_facts(self) -> list[tuple[str, str]]:
        response, design = self._response, self._design
        right, left = np.isinf(response.upper), np.isinf(response.lower)
        kinds = {"right": right, "left": left, "interval": ~(right | left | response.exact)}
        counts = [f"{rows.sum():,} {kind}" for kind, rows in kinds.items() if rows.any()]
        facts = [("Events", f"{self.n_events:,} ({design.survival.coding})")]
        if design.survival.upper is not None:
            facts = [("Exact values", f"{response.exact.sum():,}")]
        facts.append(("Censored", ", ".join(counts) or "0"))
        if response.entry is not None:
            rows = fmt.count(np.isfinite(response.entry).sum(), "row")
            if design.random:
                rows += (
                    ", given the effects" if response.selected is None else ", selecting clusters"
                )
            facts.append(("Delayed entry", rows))
        facts += self._grouping_facts()
        if response.scale:
            facts.append(("Scale", f"fixed at {response.scale:g}"))
        return facts

    def _sections(self) -> list[Block]:
        table = self.scale_table()
        cells = {"estimate": fmt.column(table["estimate"]), "SE": fmt.column(table["se"])}
        scales = [Table(pd.DataFrame(cells, table.index), "Scale")] if len(table) else []
        return [*super()._sections(), *scales]

    def _report_model(self) -> str:
        title = self._title if self.model.dist in ("weibull", "gaussian") else self._title.lower()
        return f"{'an' if title[0] == 'e' else 'a'} {title}"

    def _report_data(self) -> str:
        censored = self.nobs - self._response.exact.sum()
        return f"{fmt.count(self.nobs, 'observation')}, {censored:,} of them censored"

    def _report_details(self) -> list[str]:
        if self._response.selected is not None:
            return ["The likelihood was conditioned on the entry of all the rows of each cluster."]
        return [] if self._response.entry is None else ["The likelihood allowed for delayed entry."]


class MixedSurvRegResults(MixedResults, SurvRegResults):
    """A fitted parametric survival model with random effects."""

    @property
    def _joint_covariance(self) -> Floats:
        fit, size = self._fit, len(self._ancillary)
        p, covariance = fit.model.p, fit.working_covariance
        if len(covariance) > p:  # from the Hessian in all parameters, as under censoring
            return covariance[: p + size, : p + size]
        return block_diag(covariance, fit.dispersion_covariance[:size, :size])

    def _effect_loadings(self, root: Floats) -> Floats:
        """Return how the predicted effects move with the columns of `root`."""
        laplace, p = self._fit.laplace, self._fit.model.p
        loadings = -laplace.projection.absorbed[:, :p] @ root[:p]
        if len(self._ancillary):
            mode = laplace.mode
            loadings += (
                mode.factor.solve(mode.scaled_Z.Zt_times(laplace.rows.ancillary_cross)) @ root[p:]
            )
        return loadings

    def _whitened_scores(self) -> tuple[Floats, Floats]:
        fit, p = self._fit, self._fit.model.p
        root = ascent_root(fit.laplace.response_information(), fit.fixed_maximum.informed)
        rows, scaled_Z = fit.laplace.rows, fit.laplace.mode.scaled_Z
        shifts = fit.model.regression.compact @ root[:p] + scaled_Z.predictor(
            self._effect_loadings(root)
        )
        scores = rows.score_residuals(shifts)
        if len(self._ancillary):
            scores += rows.ancillary_scores @ root[p:]
        reported = block_diag(fit.to_user, np.eye(len(self._ancillary))) @ root
        if isinstance(fit, RecentredFit):
            reported[: len(fit.drift)] += np.outer(fit.drift, root[-1])
        return scores, reported

    def _errors(self, rows: Rows) -> tuple[Floats, Floats | float]:
        loadings, rest = super()._errors(rows)
        if isinstance(self._fit, RecentredFit):
            loadings += np.outer(rows.X @ self._fit.drift, self._working_root[-1])
        if not rows.random:
            return loadings, rest
        Z, new = self._reach(rows)
        loadings += Z @ self._effect_loadings(self._working_root)
        return loadings, variance_given_beta(self._fit.laplace, Z) + new
