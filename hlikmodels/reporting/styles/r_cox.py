"""Cox models as R's survival and coxme packages print them."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.styles import r
from hlikmodels.reporting.styles.figures import CoxTests, Figures, FrailtyTests


def null_model(fit: Figures) -> Summary:
    """Follow ``coxph`` without covariates."""
    lines = [f"Call:  coxph(formula = {fit.design.formula})", "", "Null model"]
    lines += [f"  log likelihood= {r.number(fit.llf)}", f"  n= {fit.nobs}"]
    return r.printout(fit, lines + r.deleted(fit))


@np.errstate(over="ignore")
def coxph(
    fit: Figures, alpha: float, limits: pd.DataFrame, found: CoxTests, concordance: pd.Series
) -> Summary:
    """Follow ``summary.coxph``."""
    lines = ["Call:", f"coxph(formula = {fit.design.formula})", ""]
    lines.append(
        f"  n= {fit.nobs}, number of events= {np.count_nonzero(fit.design.survival.status)}"
    )
    lines += [*(" " + line for line in r.deleted(fit)), ""]
    rows, beta, robust = (
        r.names(fit.design.names),
        fit.coefficients.estimates,
        fit.coefficients.robust,
    )
    estimates = {"coef": beta, "exp(coef)": np.exp(beta), "se(coef)": found.model_errors}
    if robust:
        estimates["robust se"] = fit.coefficients.errors
    lines += r.coefficients(rows, estimates, {"z": fit.z}, ("Pr(>|z|)", fit.plain_pvalues(np.inf)))

    level = f"{1 - alpha:g}".lstrip("0")
    headers = ["exp(coef)", "exp(-coef)", f"lower {level}", f"upper {level}"]
    ratios = zip(headers, np.exp([beta, -beta, *limits.T.to_numpy()]), strict=True)
    lines += ["", *r.matrix(rows, {header: r.numbers(x, 4) for header, x in ratios}), ""]
    lines.append("Concordance= {estimate:.3f}  (se = {se:.3f} )".format(**concordance))

    tests = found.overall
    on = f"  on {tests['df']:g} df,   "
    score = _test(found.model_based, "score", on)
    if robust:
        score += f",   Robust = {_test(tests, 'score', '  ')}"
    lines += [
        f"Likelihood ratio test= {_test(tests, 'lr', on)}",
        f"Wald test            = {_test(tests, 'wald', on)}",
        f"Score (logrank) test = {score}",
    ]
    if robust:
        lines += ["", "  (The Wald and robust score tests allow for clusters; the others do not.)"]
    if fit.coefficients.firth:
        lines += ["", "  (Firth's penalised likelihood, with profile-likelihood limits.)"]
    return r.printout(fit, lines)


@np.errstate(over="ignore")
def coxme(fit: Figures, frailty: str, found: FrailtyTests) -> Summary:
    """Follow ``summary.coxme``."""
    events = np.count_nonzero(fit.design.survival.status)
    lines = [
        f"Mixed effects Cox model ({frailty} frailty, method {fit.method})",
        f" Formula: {fit.design.formula}",
        "",
        f"  events, n = {events}, {fit.nobs}",
        *r.deleted(fit),
        "",
        "Random effects:",
    ]
    parts = [part for part in fit.components if part.kind == "var"]
    variances = [part.estimate for part in parts]
    columns = {"group": [part.group for part in parts], "variable": [part.column for part in parts]}
    columns |= {"sd": r.numbers(np.sqrt(variances)), "variance": r.numbers(variances)}
    lines += r.matrix([str(k + 1) for k in range(len(parts))], columns)
    lines += [f"  {x.label} = {r.number(x.correlation)}" for x in fit.components if x.kind != "var"]

    chisq = 2 * (np.array([found.marginal, found.conditional]) - found.null)
    df = np.array([fit.parameter_count, found.effective_parameters])
    table = {"Chisq": chisq, "df": df, "AIC": chisq - 2 * df, "BIC": chisq - np.log(events) * df}
    cells = [(name, [f"{x:.2f}" for x in column]) for name, column in table.items()]
    cells.insert(2, ("p", r.numbers(chdtrc(df, chisq), 4)))
    lines += r.matrix(["Integrated loglik", " Penalized loglik"], dict(cells))
    if len(fit.coefficients.names):
        beta, z = fit.coefficients.estimates, fit.z
        estimates = {"coef": beta, "exp(coef)": np.exp(beta), "se(coef)": fit.coefficients.errors}
        tests, p = {"z": z.round(2)}, ("p", fit.plain_pvalues(np.inf))
        lines += ["", "Fixed effects:"]
        lines += r.coefficients(r.names(fit.coefficients.names), estimates, tests, p, stars=False)
    return r.printout(fit, lines)


def _test(tests: pd.Series, name: str, between: str) -> str:
    return f"{r.number(round(tests[name], 2))}{between}p={r.p_values([tests[name + '_p']], 1)[0]}"
