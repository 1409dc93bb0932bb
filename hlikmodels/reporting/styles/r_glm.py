"""Generalised linear and mixed models as R's ``glm`` and lme4 print them."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

import numpy as np

from hlikmodels._typing import Floats
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.styles import r
from hlikmodels.reporting.styles.figures import Figures

_FAMILIES = {
    "gamma": "Gamma",
    "inversegaussian": "inverse.gaussian",
    "negativebinomial": "Negative Binomial",
}
_MOST_CORRELATIONS = 12  # as in lme4


def glm(
    fit: Figures, family: str, link: str, scale: float, sums: tuple[float, float], left: int
) -> Summary:
    """Follow ``summary.glm``; `sums` are the deviances, the residual one with `left` df."""
    family = _FAMILIES.get(family, family)
    call = f'glm(formula = {fit.design.formula}, family = {family}("{link}"))'
    aliased = fit.coefficients.aliased.sum()
    lines = ["Call:", call, "", "Coefficients:"]
    if aliased:
        lines[-1] += f" ({aliased} not defined because of singularities)"
    lines += _coefficients(fit, with_p=True)
    lines += [
        "",
        f"(Dispersion parameter for {family} family taken to be {r.number(scale)})",
        "",
    ]
    deviances, df = r.numbers(sums, 5), [str(left + fit.rank - fit.intercepts), str(left)]
    width, df_width = max(map(len, deviances)), max(map(len, df))
    for name, deviance, count in zip(("Null", "Residual"), deviances, df, strict=True):
        lines.append(
            f"{name:>8} deviance: {deviance:>{width}}  on {count:>{df_width}}  degrees of freedom"
        )
    lines += [*r.deleted(fit), f"AIC: {r.number(fit.aic, 5)}"]
    if fit.coefficients.robust:
        lines += ["", "(Standard errors are robust.)"]
    if fit.coefficients.firth:
        lines += ["", "(Firth's penalised likelihood.)"]
    return r.printout(fit, lines)


def lme4(
    fit: Figures,
    family: str,
    link: str,
    approximation: str,
    restricted: bool,
    residuals: Floats,
    scale: float | None,
    covariance: Floats,
) -> Summary:
    """Follow ``lmer`` and ``glmer``; the `residuals` are Pearson's, scaled, given the effects."""
    linear = (family, link) == ("gaussian", "identity")
    method = {"ML": "maximum likelihood"}.get(fit.method, fit.method)
    if restricted and method != "EQL":
        method = "REML"
    elif not linear and approximation:
        method += f" ({approximation})"
    lines = [f"{'Linear' if linear else 'Generalized linear'} mixed model fit by {method}"]
    if not linear:
        lines.append(f" Family: {_FAMILIES.get(family, family)}  ( {link} )")
    lines += [f"Formula: {fit.design.formula}", ""]
    if restricted:
        lines.append(f"REML criterion at convergence: {-2 * fit.llf:.1f}")
    else:
        llf = fit.llf
        criteria = {"AIC": fit.aic, "BIC": fit.bic, "logLik": llf, "-2*log(L)": -2 * llf}
        cells = {name: f"{x:.1f}" for name, x in criteria.items()}
        lines += _vector(cells | {"df.resid": str(fit.nobs - fit.parameter_count)})
    lines += ["", "Scaled residuals:", *_quartiles(residuals), "", "Random effects:"]
    lines += _variances(fit, scale)
    sizes = {part.group: part.levels for part in fit.components}
    groups = "; ".join(f"{group}, {size}" for group, size in sizes.items())
    lines += [f"Number of obs: {fit.nobs}, groups:  {groups}", "", "Fixed effects:"]
    lines += _coefficients(fit, with_p=not linear)
    return r.printout(fit, lines + _correlations(fit, covariance))


def _coefficients(fit: Figures, with_p: bool) -> list[str]:
    if not len(fit.coefficients.names):
        return ["No coefficients"]
    estimates = {"Estimate": fit.coefficients.estimates, "Std. Error": fit.coefficients.errors}
    statistic, letter, p = fit.z, "t", None
    if with_p:
        letter = "t" if np.isfinite(fit.wald_df).any() else "z"
        p = (f"Pr(>|{letter}|)", fit.plain_pvalues(fit.wald_df))
    return r.coefficients(
        r.names(fit.coefficients.names), estimates, {f"{letter} value": statistic}, p
    )


def _vector(cells: dict[str, str]) -> list[str]:
    width = max(map(len, [*cells, *cells.values()]))
    return [" ".join(text.rjust(width) for text in row) for row in (cells, cells.values())]


def _quartiles(scaled: Floats) -> list[str]:
    quartiles = np.quantile(scaled, np.linspace(0, 1, 5))
    quartiles = quartiles.round(round(5 - np.log10(np.abs(quartiles).max() or 1)))
    names = ("Min", "1Q", "Median", "3Q", "Max")
    return _vector(dict(zip(names, r.numbers(quartiles, 4), strict=True)))


def _variances(fit: Figures, scale: float | None) -> list[str]:
    rows = []
    for _, each in groupby(fit.components, attrgetter("term")):
        parts = list(each)
        for j, part in enumerate(part for part in parts if part.kind == "var"):
            beside = (
                x for x in parts if x.kind == "rho" or (x.kind, x.column) == ("cov", part.column)
            )
            text = " ".join(f"{x.correlation:5.2f}" for x in beside)
            rows.append(("" if j else part.group, r.names([part.column])[0], part.estimate, text))
    if scale is not None:
        rows.append(("Residual", "", scale, ""))
    groups, names, variances, texts = zip(*rows, strict=True)
    columns = {"Groups": groups, "Name": names, "Variance": _aligned(variances)}
    columns["Std.Dev."] = _aligned(np.sqrt(variances))
    if any(texts):
        columns["Corr"] = texts
    return r.matrix([""] * len(rows), columns, left=len(columns))


def _aligned(values: Iterable[float]) -> tuple[str, ...]:
    texts = r.numbers(values, 4)
    return tuple(text.rjust(max(map(len, texts))) for text in texts)


def _correlations(fit: Figures, covariance: Floats) -> list[str]:
    names, errors = r.names(fit.coefficients.names), fit.coefficients.errors
    if not 1 < len(names) <= _MOST_CORRELATIONS or not np.isfinite(errors).all():
        return []
    correlation = covariance / np.outer(errors, errors)
    lines = [["", *(name.replace("(Intercept)", "(Intr)")[:6] for name in names[:-1])]]
    lines += [[names[j], *(f"{x:.3f}" for x in correlation[j, :j])] for j in range(1, len(names))]
    width = max(map(len, names[1:]))
    table = [" ".join([name.ljust(width), *(x.rjust(6) for x in cells)]) for name, *cells in lines]
    return ["", "Correlation of Fixed Effects:", *table]
