"""Generalised linear and mixed models as R's ``glm`` and lme4 print them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from hlikmodels.inference.wald import two_sided
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.styles import r

if TYPE_CHECKING:
    from hlikmodels.results.glm.hierarchical import HGLMResults
    from hlikmodels.results.glm.model import GLMResults

_FAMILIES = {
    "gamma": "Gamma",
    "inversegaussian": "inverse.gaussian",
    "negativebinomial": "Negative Binomial",
}
_MOST_CORRELATIONS = 12  # as in lme4


def glm(results: "GLMResults", alpha: float) -> Summary:
    """Follow ``summary.glm``."""
    model = results.model
    family = _FAMILIES.get(model.family, model.family)
    call = f'glm(formula = {results._design.formula}, family = {family}("{model.link}"))'
    aliased = results._fit.aliased.sum()
    lines = ["Call:", call, "", "Coefficients:"]
    if aliased:
        lines[-1] += f" ({aliased} not defined because of singularities)"
    lines += _coefficients(results, with_p=True)
    lines += [
        "",
        f"(Dispersion parameter for {family} family taken to be {r.number(results.scale)})",
        "",
    ]
    weights = model.response.weights
    rows = results.nobs if weights is None else np.count_nonzero(weights)
    deviances = r.numbers([results.null_deviance, results.deviance], 5)
    df = [str(rows - used) for used in (results._intercepts.sum(), results._fit.regression.p)]
    width, df_width = max(map(len, deviances)), max(map(len, df))
    for name, deviance, count in zip(("Null", "Residual"), deviances, df, strict=True):
        lines.append(
            f"{name:>8} deviance: {deviance:>{width}}  on {count:>{df_width}}  degrees of freedom"
        )
    lines += [*r.deleted(results), f"AIC: {r.number(results.aic, 5)}"]
    if results._fit.robust:
        lines += ["", "(Standard errors are robust.)"]
    if results._fit.firth:
        lines += ["", "(Firth's penalised likelihood.)"]
    return r.printout(results, lines)


def lme4(results: "HGLMResults", alpha: float) -> Summary:
    """Follow the summaries of ``lmer`` and ``glmer``."""
    model, fit = results.model, results._fit
    linear = (model.family, model.link) == ("gaussian", "identity")
    method = {"ML": "maximum likelihood"}.get(results.method, results.method)
    if fit.is_restricted_gaussian and method != "EQL":
        method = "REML"
    elif not linear and fit.method.detail:
        method += f" ({fit.method.detail})"
    lines = [f"{'Linear' if linear else 'Generalized linear'} mixed model fit by {method}"]
    if not linear:
        lines.append(f" Family: {_FAMILIES.get(model.family, model.family)}  ( {model.link} )")
    lines += [f"Formula: {results._design.formula}", ""]
    if fit.is_restricted_gaussian:
        lines.append(f"REML criterion at convergence: {-2 * results.llf:.1f}")
    else:
        llf = results.llf
        criteria = {"AIC": results.aic, "BIC": results.bic, "logLik": llf, "-2*log(L)": -2 * llf}
        cells = {name: f"{x:.1f}" for name, x in criteria.items()}
        lines += _vector(cells | {"df.resid": str(results.nobs - fit.parameter_count)})
    lines += ["", "Scaled residuals:", *_residuals(results), "", "Random effects:"]
    lines += _variances(results)
    sizes = {layout.group: len(layout.levels) for layout in results._layouts}
    groups = "; ".join(f"{group}, {size}" for group, size in sizes.items())
    lines += [f"Number of obs: {results.nobs}, groups:  {groups}", "", "Fixed effects:"]
    lines += _coefficients(results, with_p=not linear)
    return r.printout(results, lines + _correlations(results))


def _coefficients(results: "GLMResults | HGLMResults", with_p: bool) -> list[str]:
    if not len(results._names):
        return ["No coefficients"]
    estimates = {"Estimate": results.params.to_numpy(), "Std. Error": results.bse.to_numpy()}
    statistic, letter, p = results.tvalues.to_numpy(), "t", None
    if with_p:
        df = results._wald_df(np.eye(len(statistic)))
        letter = "t" if np.isfinite(df).any() else "z"
        p = (f"Pr(>|{letter}|)", two_sided(statistic, df))
    return r.coefficients(r.names(results._names), estimates, {f"{letter} value": statistic}, p)


def _vector(cells: dict[str, str]) -> list[str]:
    width = max(map(len, [*cells, *cells.values()]))
    return [" ".join(text.rjust(width) for text in row) for row in (cells, cells.values())]


def _residuals(results: "HGLMResults") -> list[str]:
    """The quartiles of Pearson's residuals, given the effects."""
    log_dispersions = results._log_dispersions if results.model.response.is_dispersed else 0.0
    scaled = results._residuals("pearson") / np.sqrt(np.exp(log_dispersions))
    quartiles = np.quantile(scaled, np.linspace(0, 1, 5))
    quartiles = quartiles.round(round(5 - np.log10(np.abs(quartiles).max() or 1)))
    names = ("Min", "1Q", "Median", "3Q", "Max")
    return _vector(dict(zip(names, r.numbers(quartiles, 4), strict=True)))


def _variances(results: "HGLMResults") -> list[str]:
    rows = []
    for layout, part in zip(results._layouts, results._fit.components, strict=True):
        found = dict(zip(part.labels, part.estimates, strict=True))
        for j, name in enumerate(r.names(layout.columns)):
            variance = found["var", (j,)]
            correlations = [
                found["cov", (k, j)] / (np.sqrt(variance * found["var", (k,)]) or np.nan)
                for k in range(j)
                if ("cov", (k, j)) in found
            ]
            correlations += [x for (kind, _), x in found.items() if kind not in ("var", "cov")]
            text = " ".join(f"{x:5.2f}" for x in correlations)
            rows.append((layout.group if j == 0 else "", name, variance, text))
    if results.model.response.is_dispersed and len(results._fit.ancillary) == 1:
        rows.append(("Residual", "", results.scale, ""))
    groups, names, variances, texts = zip(*rows, strict=True)
    columns = {"Groups": groups, "Name": names, "Variance": _aligned(variances)}
    columns["Std.Dev."] = _aligned(np.sqrt(variances))
    if any(texts):
        columns["Corr"] = texts
    return r.matrix([""] * len(rows), columns, left=len(columns))


def _aligned(values: Iterable[float]) -> tuple[str, ...]:
    texts = r.numbers(values, 4)
    return tuple(text.rjust(max(map(len, texts))) for text in texts)


def _correlations(results: "HGLMResults") -> list[str]:
    names, errors = r.names(results._names), results.bse.to_numpy()
    if not 1 < len(names) <= _MOST_CORRELATIONS or not np.isfinite(errors).all():
        return []
    correlation = results.cov_params().to_numpy() / np.outer(errors, errors)
    lines = [["", *(name.replace("(Intercept)", "(Intr)")[:6] for name in names[:-1])]]
    lines += [[names[j], *(f"{x:.3f}" for x in correlation[j, :j])] for j in range(1, len(names))]
    width = max(map(len, names[1:]))
    table = [" ".join([name.ljust(width), *(x.rjust(6) for x in cells)]) for name, *cells in lines]
    return ["", "Correlation of Fixed Effects:", *table]
