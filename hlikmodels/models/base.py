"""What the formula models share."""

from typing import Any

import numpy as np

from hlikmodels._progress import counting
from hlikmodels._typing import Ints
from hlikmodels.engine.fixed_fit import FixedFit
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.mixed.fit import MixedFit
from hlikmodels.engine.mixed.unit_roots import fit_with_limits
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.regression_fit import RegressionFit
from hlikmodels.formula import Design
from hlikmodels.models.from_formula import FromFormula
from hlikmodels.models.penalised import Penalised
from hlikmodels.models.random_terms import build_effects
from hlikmodels.responses.base import Response
from hlikmodels.results.effects.layout import Layout
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.simulation.replicas import changed

SAS_CRITERION = 1e-8
MOST_COLUMNS = 10_000  # for an unpenalised fit, whose information matrix is dense


class Model(Penalised, FromFormula):
    """A response, a design and latent laws. Subclasses choose them, and label the results.

    Attributes
    ----------
    design : Design
    response : Response
    likelihood : str
        Describes the response; fits with the same description have comparable likelihoods.
    """

    design: Design
    response: Response
    likelihood: str
    convention = "r"
    effects: Effects | None = None
    layouts: list[Layout]
    units: Ints | None = None  # the independent units of a sandwich covariance

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.design.formula!r})"

    @property
    def regression(self) -> Regression:
        offset = self.design.offset
        return Regression(self.response, self.design.X, 0.0 if offset is None else offset)

    @property
    def sample_size(self) -> int:
        """The n of BIC."""
        return len(self.design.kept)

    def _set_effects(self, law: str) -> None:
        if self.design.random:
            self.effects, self.layouts = build_effects(self.design.random, law, self.regression)

    def _refuse_without_random_terms(self, **options: Any) -> None:
        for name, value in options.items():
            if value is not None and not self.design.random:
                raise ValueError(
                    f"{name}={value!r} needs a random term in the formula, such as (1|id)."
                )

    def _sandwich_units(self, robust: bool | None, by_default: bool = False) -> Ints | None:
        """Number the independent units of a sandwich covariance; None for the model-based one."""
        cluster = self.design.cluster
        if robust not in (None, True, False):
            raise ValueError(f"robust={robust!r} must be True or False.")
        fractional, terms = self.design.has_fractional_weights, self.design.random
        if fractional and terms and robust is None and self.convention == "r":
            raise ValueError(
                "Fractional weights are sampling weights, whose errors need a sandwich, and "
                f"{terms[0].name} rules that out. Use cluster() in its place, or pass robust=False "
                "if each weight really counts its row so many times."
            )
        if cluster is None:
            wanted = by_default if robust is None else robust
            return np.arange(len(self.design.kept)) if wanted else None
        if robust is False:
            raise ValueError(
                "cluster() asks for a sandwich covariance, and robust=False refuses it."
            )
        if len(cluster.levels) < 2:
            raise ValueError(
                f"{cluster.name} has only one level, and a sandwich covariance needs many clusters."
            )
        return cluster.codes

    @counting("Fitting")
    def _estimate(
        self, method: str | None, firth: bool, quadrature: int | str | None, cluster: Any = None
    ) -> RegressionFit:
        """Fit on the shared engine; `cluster` holds the units of a sandwich covariance."""
        n, p = self.design.X.shape
        if p > min(n, MOST_COLUMNS):
            raise ValueError(
                f"The formula has {p:,} columns for {n:,} rows. An unpenalised fit needs fewer "
                f"columns than rows, and at most {MOST_COLUMNS:,}; use fit_regularized()."
            )
        if self.effects is not None:
            if firth:
                raise ValueError("Firth's penalty is defined for models without random effects.")
            if cluster is not None:
                raise ValueError(
                    "A sandwich covariance and random effects are two ways to allow for the same "
                    "dependence. Keep either cluster() or the random term."
                )
            if method is None and quadrature is None:
                quadrature = self._default_method()[1]

            def fit_to(effects: Effects) -> Any:
                return changed(self, effects=effects)._fit_mixed(method, quadrature)

            return fit_with_limits(fit_to, self.effects)
        if quadrature is not None or str(method or "ML").upper() != "ML":
            given = f"method={method!r}" if quadrature is None else f"quadrature={quadrature!r}"
            raise ValueError(
                f"{given} is for random effects, and the formula has none, such as (1|id)."
            )
        criterion = SAS_CRITERION if self.convention == "sas" else None
        weights, penalty = self.design.weights, float(firth)
        if cluster is not None and weights is not None and self.design.has_fractional_weights:
            penalty *= weights.mean()  # so that the scale of sampling weights changes nothing
        return self._fixed_fit(cluster=cluster, firth=penalty, criterion=criterion)

    def _labelled(self, fit: RegressionFit, inference: str) -> LabelledFit:
        return LabelledFit.of(self, fit, inference)

    def _fit_mixed(self, method: str | None, quadrature: int | str | None) -> RegressionFit:
        assert self.effects is not None
        return MixedFit(self.regression, self.effects, method, quadrature)

    def _fixed_fit(self, **options: Any) -> FixedFit:
        return FixedFit(self.regression, **options)
