"""What the formula models share: from a design to a specification, and from its fit to results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._progress import counting
from hlikmodels._typing import Ints
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.spec import Options, Sandwich, Spec
from hlikmodels.formula import Design, Term, build_design
from hlikmodels.models.bayes import Bayesian
from hlikmodels.models.from_formula import FromFormula
from hlikmodels.models.penalised import Penalised
from hlikmodels.models.random_terms import build_effects
from hlikmodels.responses.base import Response
from hlikmodels.results.base import Results
from hlikmodels.results.effects.layout import Layout
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.mixed import MixedResults
from hlikmodels.results.regression import RegressionResults

SAS_CRITERION = 1e-8
MOST_COLUMNS = 10_000  # for an unpenalised fit, whose information matrix is dense


class Model(Penalised, FromFormula):
    """A response, a design and random effects. A subclass needs only `make_response`.

    Parameters
    ----------
    formula : str
        With any random terms, ``offset()`` and ``cluster()``.
    data, weights, robust, context
        As for `GLM`.

    Attributes
    ----------
    design : Design
    response : Response
    likelihood : str
        Describes the response; fits with the same description have comparable likelihoods.
    options : dict
        The constructor's keyword arguments, with defaults resolved; not `weights` or `context`.
    units : ndarray of int or None
        Each row's independent unit, for a sandwich covariance.
    """

    design: Design
    response: Response
    likelihood: str
    options: dict[str, Any]
    convention = "r"
    effects: Effects | None = None
    layouts: list[Layout]
    units: Ints | None = None

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        weights: Any = None,
        robust: bool | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        allow = ("random", "offset", "cluster")
        self.design = build_design(
            formula, data, outcome="values", weights=weights, context=context, allow=allow
        )
        self.options = {"robust": robust}
        self.response = self.make_response(self.design)
        self.likelihood = f"{type(self.response).__name__} model"
        self._set_effects("normal")
        self.units = self._sandwich_units(robust)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.design.formula!r})"

    def make_response(self, design: Design) -> Response:
        """Bind a distribution to the outcome and the weights of the `design`."""
        raise NotImplementedError(f"{type(self).__name__} must define make_response.")

    def fit(
        self,
        method: str | None = None,
        *,
        inference: str = "auto",
        firth: bool = False,
        quadrature: int | str | None = None,
        precision_prior: tuple[float, float] | None = None,
        rng: Any = None,
    ) -> Results:
        """Estimate the model; the arguments are those of `GLM.fit` and `HGLM.fit`."""
        return self._fit(method, inference, firth, quadrature, Bayesian(precision_prior, rng))

    def spec(
        self, method: str | None = None, quadrature: int | str | None = None, firth: bool = False
    ) -> Spec:
        """Return all that the engine needs for a `fit` with these arguments."""
        n, p = self.design.X.shape
        if p > min(n, MOST_COLUMNS):
            raise ValueError(
                f"The formula has {p:,} columns for {n:,} rows. An unpenalised fit needs fewer "
                f"columns than rows, and at most {MOST_COLUMNS:,}; use fit_regularized()."
            )
        if method is None and quadrature is None:
            method, quadrature = self._default_method()
        return self._assemble(self._options(method, quadrature, firth))

    def label(self, fit: Fit, inference: str = "auto") -> Results:
        """Wrap a fit in the model's results, without reading it or raising its warnings."""
        return (MixedResults if fit.is_mixed else RegressionResults)(self._labelled(fit, inference))

    @property
    def coefficient_labels(self) -> tuple[pd.Index, Sequence[Term]]:
        """The names of the coefficients, and the terms that they belong to."""
        return pd.Index(self.design.names), self.design.terms

    @property
    def scale_names(self) -> Mapping[str, int]:
        """What users call the exponential of a common log scale (1), or of its negative (−1)."""
        return {}

    @property
    def regression(self) -> Regression:
        """The likelihood without random effects."""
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

    def _fit(
        self,
        method: str | None,
        inference: str,
        firth: bool,
        quadrature: int | str | None,
        bayesian: Bayesian,
    ) -> Any:
        """The path of every model's `fit`."""
        if bayesian.is_asked_for(method):
            spec = self._posterior_spec(quadrature, firth)
            return bayesian.results(spec, self.label, method, inference)._raise_warnings()
        with counting("Fitting"):
            fit = estimate(self.spec(method, quadrature, firth))
        return self.label(fit, inference)._raise_warnings()

    def _default_method(self) -> tuple[str | None, int | str | None]:
        """The method and the quadrature, where they are not the engine's defaults."""
        return None, None

    def _options(self, method: str | None, quadrature: int | str | None, firth: bool) -> Options:
        """Say how to estimate, or why the model cannot be estimated in that way."""
        if self.effects is not None:
            if firth:
                raise ValueError("Firth's penalty is defined for models without random effects.")
            if self.units is not None:
                raise ValueError(
                    "A sandwich covariance and random effects are two ways to allow for the same "
                    "dependence. Keep either cluster() or the random term."
                )
            return Options(method, quadrature)
        self._refuse_mixed_method(method, quadrature)
        weights, penalty = self.design.weights, float(firth)
        if self.units is not None and weights is not None and self.design.has_fractional_weights:
            penalty *= weights.mean()  # so that the scale of sampling weights changes nothing
        return Options(firth=penalty, criterion=SAS_CRITERION if self.convention == "sas" else None)

    def _refuse_mixed_method(self, method: str | None, quadrature: int | str | None) -> None:
        if quadrature is not None or str(method or "ML").upper() != "ML":
            given = f"method={method!r}" if quadrature is None else f"quadrature={quadrature!r}"
            raise ValueError(
                f"{given} is for random effects, and the formula has none, such as (1|id)."
            )

    def _assemble(self, options: Options) -> Spec:
        sandwich = None if self.units is None else Sandwich(self.units)
        return Spec(self.regression, self.effects, options, sandwich, counts=self.design.weights)

    def _posterior_spec(self, quadrature: int | str | None, firth: bool) -> Spec:
        """Specify the fit from which a posterior is explored; only its likelihood counts."""
        return self.spec(None, quadrature, firth).with_options(method=None)

    def _penalised_spec(self, method: str | None) -> Spec:
        if self.effects is None:
            self._refuse_mixed_method(method, None)
        options = Options(method) if method else Options(*self._default_method())
        return Spec(self.regression, self.effects, options)

    def _labelled(self, fit: Fit, inference: str) -> LabelledFit:
        return LabelledFit.of(self, fit, inference)

    def _estimate(self, method: str | None, firth: bool, quadrature: int | str | None) -> Any:
        return estimate(self.spec(method, quadrature, firth).but(sandwich=None))
