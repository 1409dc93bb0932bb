"""What simulation and the bootstrap need of each kind of fit."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.estimate import estimate
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.incomplete.solution import MultivariateSpec
from hlikmodels.engine.spec import Spec
from hlikmodels.engine.user.fit import estimate_user
from hlikmodels.engine.user.function import UserFunction
from hlikmodels.formula.syntax import written
from hlikmodels.inference import resampling
from hlikmodels.inference.hypotheses import Hypothesis
from hlikmodels.inference.resampling import AnySpec, Draws, Sample
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.requests import requests_of
from hlikmodels.results.simulation.statistics import WholeFits, regression_fits

_TOLERANCE = 1e-6  # leaves a replicate within about 1e-4 standard errors of its maximum
_MOST_COVARYING = 50  # columns whose covariances are kept; beyond it only the variances are


@dataclass(frozen=True, kw_only=True)
class Scheme(Generic[AnySpec]):
    """A fit's `spec`, and the functions that draw samples like it and fit them.

    `refit`, `maximise` and `measure` travel to the workers, so they must not hold the fit.
    """

    spec: AnySpec
    index: pd.Index | None  # the labels of all the data's rows, if they have any
    kept: Ints  # the positions among them of the rows of `spec`
    refit: Callable[[AnySpec], Fit]  # by the method of the original
    maximise: Callable[[AnySpec], Fit]  # by maximum likelihood
    measure: Callable[[Fit], Floats]  # reads a fit's estimates
    fits: Callable[[Ints | None], WholeFits]  # given the rows' clusters, if those are drawn
    others: Sequence[str] = ()  # the names of those after the coefficients
    # Takes a hypothesis, and whether to hold the random effects. If None, the `obstacle` says why.
    draws: Callable[[Hypothesis | None, bool], Draws] | None = None
    obstacle: str = ""
    columns: Callable[[Any], dict[Any, NDArray]] = dict  # writes an outcome in the user's terms


def regression_scheme(labelled: LabelledFit) -> Scheme[Spec]:
    """Resample a model that was built from a formula."""
    fit, design = labelled.fit, labelled.model.design
    spec = fit.spec.but(sandwich=None)  # a replicate needs no standard errors
    if start := fit.start:
        start = replace(start, tolerance=_TOLERANCE)
    obstacle, (names, order, logarithms) = _obstacle(labelled), _others(labelled)
    refit = partial(resampling.refit_regression, start, fit.aliased)
    return Scheme(
        spec=spec,
        index=design.index,
        kept=design.kept,
        refit=refit,
        maximise=lambda sample: estimate(sample.with_options(method="ML")),
        measure=partial(resampling.estimates, order, logarithms),
        fits=partial(regression_fits, labelled, refit),
        others=names,
        draws=None if obstacle else partial(resampling.regression_draws, spec, fit),
        obstacle=obstacle,
        columns=partial(_columns, labelled),
    )


def repeated_scheme(labelled: LabelledFit) -> Scheme[Spec]:
    """Resample a model of repeated measures."""
    scheme = regression_scheme(labelled)
    draws = partial(resampling.repeated_draws, scheme.spec, labelled.fit)
    return scheme if scheme.obstacle else replace(scheme, draws=draws)


def _obstacle(labelled: LabelledFit) -> str:
    design, causes = labelled.model.design, labelled.causes
    if reason := labelled.fit.spec.response.why_no_sample:
        return reason
    if causes is not None and len(causes) < len(design.survival.causes):
        return "only one cause is modelled. Leave out cause= to model them all"
    if design.cluster is not None:
        return (
            f"cluster({design.cluster.name}) says that rows are dependent, but not how. Use "
            "bootstrap(kind='cluster'), or a random term in its place"
        )
    return ""


def _columns(labelled: LabelledFit, outcome: Any) -> dict[Any, NDArray]:
    columns = labelled.fit.spec.response.columns(outcome)
    if labelled.causes is not None:
        censored = labelled.model.design.reader.states[0]
        columns["cause"] = pd.Index([censored, *labelled.causes]).to_numpy()[columns.pop("status")]
    elif (levels := requests_of(labelled).levels) is not None:
        return {"": pd.Categorical.from_codes(outcome, levels.rename(None), ordered=True)}
    return columns


def _others(labelled: LabelledFit) -> tuple[list[str], list[int], list[int]]:
    """Label the estimates after the coefficients, and give the arguments of `estimates`."""
    fit, design, p = labelled.fit, labelled.model.design, len(labelled.names)
    names, logarithms, strata = list(labelled.parameter_names), list[int](), design.strata
    for name in {"scale", "dispersion"}.intersection(fit.parameters.blocks):
        span, formula = fit.parameters.blocks[name], design.predictors.get(name)
        if formula and (formula.names != ("Intercept",) or formula.offset is not None):
            names[span] = [f"log {name}: {column}" for column in formula.names]
        else:
            names[span] = [f"{name}, {k}" for k in strata.levels] if strata else [name]
            logarithms += range(span.start, span.stop)
    variances = [each.j for each in labelled.named.variances]
    shown = np.flatnonzero(~fit.smoothing.in_basis(len(names))).tolist()
    order = variances + [j for j in shown if j >= p and j not in variances]
    names = [re.sub(r"(.*) of log\(dispersion\)$", r"log dispersion: \1", names[j]) for j in order]
    order = [j for j in shown if j < p] + order
    return names + ["dispersion"] * fit.spec.options.pearson, order, logarithms


def user_scheme(labelled: LabelledFit) -> Scheme[UserFunction]:
    """Resample the rows of a likelihood that the user wrote."""
    fit, function = labelled.fit, labelled.fit.user.function
    inside = (fit.separation == 0) & ~fit.parameters.boundary
    start = np.where(inside, fit.coefficients, function.start)
    spec = replace(function, start=start)
    model, inference = labelled.model, labelled.inference.choice

    def results(sample: Sample) -> Any:
        return model.label(resampling.converged(estimate_user(sample.of(spec))), inference)

    return Scheme(
        spec=spec,
        index=None,
        kept=np.arange(function.n),
        refit=estimate_user,
        maximise=estimate_user,
        measure=partial(resampling.estimates, list(range(len(start))), []),
        fits=lambda _: results,
        obstacle="a log-likelihood of your own does not say how to draw data. Give hm.study() a "
        "function that does, or for a Likelihood use bootstrap(kind='cases')",
    )


def no_scheme(labelled: LabelledFit) -> NoReturn:
    """Refuse a user's likelihood with random effects."""
    raise ValueError(
        "An HLikelihood holds its data inside your function, so they can be neither drawn nor "
        "resampled. Give hm.study() a function that does so and builds the model."
    )


def multivariate_scheme(
    labelled: LabelledFit, refit: Callable[[MultivariateSpec], Fit], index: pd.Index, kept: Ints
) -> Scheme[MultivariateSpec]:
    """Resample a multivariate model, whose `refit` refuses rows that leave it unidentified."""
    fit, names, p = labelled.fit, labelled.names, len(labelled.names)
    spec = fit.incomplete.spec
    a, b = (np.r_[np.arange(p), k] for k in np.triu_indices(p if p <= _MOST_COVARYING else 0, 1))
    var, cov = ("var", "cov") if spec.df == np.inf else ("scatter", "scatter")
    labels = [
        f"{var}({names[j]})" if j == k else f"{cov}({names[j]}, {names[k]})"
        for j, k in zip(a, b, strict=True)
    ]

    def measure(fit: Fit) -> Floats:
        rows = fit.incomplete
        values = np.append(fit.coefficients, (rows.law.scatter * rows.units)[a, b])
        return np.append(values, 1 / rows.law.df) if rows.free_df else values

    # Every method seeks the same maximum, and this one is the quickest.
    quick, inference = MultivariateSpec(spec.values, spec.df, "PX-EM"), labelled.inference.choice
    options = {name: getattr(labelled.model, name) for name in ("dist", "df", "convention")}
    constructor: Callable[..., Any] = type(labelled.model)
    build = partial(constructor, "~ " + " + ".join(map(written, names)), **options)

    def results(sample: Sample) -> Any:
        drawn = sample.of(quick)
        model = build(pd.DataFrame(drawn.values, columns=names))
        return model.label(resampling.converged(refit(drawn)), inference)

    return Scheme(
        spec=quick,
        index=index,
        kept=kept,
        refit=refit,
        maximise=refit,
        measure=measure,
        fits=lambda _: results,
        others=labels + ["1/df"] * (spec.df is None),
        draws=partial(resampling.multivariate_draws, fit),
        columns=lambda values: dict(zip(names, values.T, strict=True)),
    )
