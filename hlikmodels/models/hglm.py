"""Hierarchical generalised linear models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hlikmodels._arguments import choice
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.spec import Options, Spec
from hlikmodels.engine.variants.recast import as_extended
from hlikmodels.inference.reported import Inference
from hlikmodels.models.bayes import Bayesian
from hlikmodels.models.glm_base import GeneralisedLinear
from hlikmodels.models.identifiability import refuse_unidentifiable
from hlikmodels.models.random_terms import CONJUGATE_LAWS, build_effects
from hlikmodels.models.sparsity import is_sparse
from hlikmodels.results.containment import Containment
from hlikmodels.results.effects.layout import Layout
from hlikmodels.results.glm import GLMResults, HGLMResults
from hlikmodels.results.sas_figures import sas_procedure


class HGLM(GeneralisedLinear):
    """A hierarchical generalised linear model: a GLM with random effects.

    Parameters
    ----------
    formula : str
        Such as ``"Reaction ~ Days + (Days|Subject)"``, with any number of random terms.
    data, family, link, weights, context
        As for `GLM`.
    convention : {"r", "sas"}
        With "sas", the last level of a factor is its reference, and a linear mixed model has the
        information criteria and the layout of PROC MIXED.
    random : {"normal", "gamma", "beta", "inverse-gamma"}
        The law of the random terms. All but the normal are for random intercepts.
    dispersion : str, optional
        A formula such as ``"~ Sex"`` for the logarithm of the residual dispersion, or of a negative
        binomial's 1/θ. It may hold offsets, and random terms, which make a double HGLM. With it, a
        binomial or Poisson family becomes its quasi family.

    Examples
    --------
    >>> import hlikmodels as hm
    >>> fit = hm.HGLM("Reaction ~ Days + (Days|Subject)", hm.datasets.load("sleepstudy")).fit()
    >>> fit.satterthwaite_df.round(1).to_dict()
    {'Intercept': 17.0, 'Days': 17.0}
    """

    dispersion_effects: Effects | None = None
    dispersion_layouts: list[Layout]

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        family: str = "gaussian",
        link: str | None = None,
        weights: Any = None,
        random: str = "normal",
        dispersion: str | None = None,
        convention: str = "r",
        context: Mapping[str, Any] | None = None,
    ) -> None:
        spelt = random.replace("_", "-").replace(" ", "-") if isinstance(random, str) else random
        self.random = choice("random", spelt, ("normal", *CONJUGATE_LAWS))
        options = {"weights": weights, "context": context, "allow": ("random", "offset")}
        self._set_up(formula, data, family, link, dispersion, convention, **options)
        self.options["random"], design = self.random, self.design
        if not design.random and dispersion is None:
            raise ValueError(f"{formula!r} has no random term, such as (1|id); use hm.GLM.")
        self._refuse_without_random_terms(random=None if self.random == "normal" else random)
        if not design.has_rows:
            return
        self._set_effects(self.random)
        if dispersion is not None and (terms := design.predictors["dispersion"].random):
            self.dispersion_effects, self.dispersion_layouts = build_effects(terms, "normal")
        self._refuse_sampling_weights()
        refuse_unidentifiable(design, self.regression, self.response.family.name)

    def fit(
        self,
        method: str | None = None,
        *,
        inference: str = "auto",
        quadrature: int | str | None = None,
        firth: bool = False,
        precision_prior: tuple[float, float] | None = None,
        rng: Any = None,
        chains: int | None = None,
        draws: int | None = None,
    ) -> HGLMResults:
        """Estimate the model.

        Parameters
        ----------
        method : str, optional
            "HL(1,1)" or "REML", "HL(0,1)", "HL(0,2)", "HL(1,2)", "ML", "EP", "PPL" or "EQL". The
            default is "HL(1,1)". For 0/1 outcomes and sparse counts it is "ML" by quadrature, or
            where that is not available "EP", expectation propagation. It is "ML" for Poisson
            counts with gamma effects, and "EQL" for quasi families.
        inference : {"auto", "wald", "likelihood"}
            As for `GLM.fit`.
        quadrature : int or "auto", optional
            The nodes of adaptive Gauss-Hermite quadrature, for "ML" with one grouping factor.
            Without it, an explicit "ML" uses Laplace's approximation.
        firth : bool
            Firth's penalty is not defined with random effects, so True is an error.
        precision_prior : (shape, rate), optional
            A gamma prior for each precision, for the methods "average" and "Gibbs".
        rng : int or Generator, optional
            The source of random numbers for "Gibbs"; no other method draws any.
        chains, draws : int, optional
            For "Gibbs"; by default 4 chains keep 750 draws each.

        Returns
        -------
        HGLMResults
            `PosteriorResults` for "average" and "Gibbs". "EM" reaches the estimates of "HL(1,1)".
        """
        bayesian = Bayesian(precision_prior, rng, chains, draws)
        return self._fit(method, inference, firth, quadrature, bayesian)

    def label(self, fit: Fit, inference: str = "auto") -> GLMResults:
        labelled = self._labelled(fit, inference)
        if self.convention == "sas" and sas_procedure(self) == "MIXED":
            containment = Containment(self.design, fit.aliased)
            chosen = Inference(fit, labelled.intercepts, inference, containment.df)
            labelled = replace(labelled, inference=chosen)
        has_effects = self.design.random or fit.spread is not None
        return (HGLMResults if has_effects else GLMResults)(labelled)

    def _refuse_sampling_weights(self) -> None:
        """Without a dispersion a weight counts its row, or is the exposure of a rate."""
        weights = self.design.weights
        if weights is None or self.response.is_dispersed or self.convention == "sas":
            return
        events = weights * self.design.values.values
        whole = np.allclose(events, events.round(), rtol=1e-7, atol=0)
        if self.design.has_fractional_weights and not whole:
            quasi = "quasibinomial" if self.family == "binomial" else "quasipoisson"
            raise ValueError(
                f"family={self.family!r} would count each row as often as its weight says, and "
                "these weights are fractional. For sampling weights use hm.GLM with cluster() in "
                f"place of {self.design.random[0].name}; for precisions, family={quasi!r}."
            )

    def _default_method(self) -> tuple[str | None, int | str | None]:
        response = self.response
        if not response.has_likelihood:
            return "EQL", None
        if self.effects is None:
            return "HL(1,1)", None
        if response.is_dispersed:
            return None, None
        y = response.family.y
        ceilings = 1 - y if response.family.name == "binomial" else np.ones(len(y))
        sparse = is_sparse(self.effects.terms, response.weighted(y), response.weighted(ceilings))
        return None, "auto" if sparse else None

    def _options(self, method: str | None, quadrature: int | str | None, firth: bool) -> Options:
        name = str(method).upper().replace(" ", "")
        if self.effects is not None:
            options = super()._options(method, quadrature, firth)
        elif firth or quadrature is not None or name not in ("REML", "HL(1,1)", "ML", "EQL"):
            raise ValueError(
                "Without a random term such as (1|id) in the mean, the methods are 'REML', 'ML' "
                "and 'EQL', with neither quadrature nor Firth's penalty."
            )
        else:
            options = Options(method, observed=name == "ML")
        if not self.response.has_likelihood and (name != "EQL" or quadrature is not None):
            raise ValueError(
                f"family={self.family!r} has no likelihood, so its only method is 'EQL', without "
                "quadrature."
            )
        if self.dispersion_effects is not None and name == "EP":
            raise ValueError("method='EP' cannot go with random terms in dispersion=.")
        return options

    def _assemble(self, options: Options) -> Spec:
        return super()._assemble(options).but(dispersion_effects=self.dispersion_effects)

    def _penalised_spec(self, method: str | None) -> Spec:
        spec = super()._penalised_spec(method)
        if str(spec.options.method).upper() == "EQL":
            return as_extended(spec.but(effects=None)).but(effects=spec.effects)
        if not self.response.has_likelihood:
            raise ValueError("A quasi family has no likelihood, so its only method is 'EQL'.")
        return spec
