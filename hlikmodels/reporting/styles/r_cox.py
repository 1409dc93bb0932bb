"""Cox models as R's survival and coxme packages print them."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from hlikmodels.inference.wald import two_sided
from hlikmodels.reporting.document import Summary
from hlikmodels.reporting.styles import r

if TYPE_CHECKING:
    from hlikmodels.results.cox.model import CoxResults, FrailtyResults


@np.errstate(over="ignore")
def coxph(results: "CoxResults", alpha: float) -> Summary:
    """Follow ``summary.coxph``."""
    call = f"coxph(formula = {results._design.formula})"
    if not len(results._names):
        likelihood = f"  log likelihood= {r.number(results.llf)}"
        lines = [f"Call:  {call}", "", "Null model", likelihood, f"  n= {results.nobs}"]
        return r.printout(results, lines + r.deleted(results))
    lines = ["Call:", call, "", f"  n= {results.nobs}, number of events= {results.n_events}"]
    lines += [*(" " + line for line in r.deleted(results)), ""]
    rows, robust, plain = r.names(results._names), results._fit.robust, results._model_based
    beta, z = results.params.to_numpy(), results.tvalues.to_numpy()
    estimates = {"coef": beta, "exp(coef)": np.exp(beta), "se(coef)": plain.bse.to_numpy()}
    if robust:
        estimates["robust se"] = results.bse.to_numpy()
    lines += r.coefficients(rows, estimates, {"z": z}, ("Pr(>|z|)", two_sided(z, np.inf)))

    level = f"{1 - alpha:g}".lstrip("0")
    limits = results.conf_int(alpha, "profile" if results._fit.firth else "wald").to_numpy().T
    headers = ["exp(coef)", "exp(-coef)", f"lower {level}", f"upper {level}"]
    ratios = zip(headers, np.exp([beta, -beta, *limits]), strict=True)
    lines += ["", *r.matrix(rows, {header: r.numbers(x, 4) for header, x in ratios}), ""]
    lines.append("Concordance= {estimate:.3f}  (se = {se:.3f} )".format(**results.concordance()))

    tests = results._plain.tests(by="model").iloc[0]
    on = f"  on {tests['df']:g} df,   "
    score = _test(plain.tests(by="model").iloc[0], "score", on)
    if robust:
        score += f",   Robust = {_test(tests, 'score', '  ')}"
    lines += [
        f"Likelihood ratio test= {_test(tests, 'lr', on)}",
        f"Wald test            = {_test(tests, 'wald', on)}",
        f"Score (logrank) test = {score}",
    ]
    if robust:
        lines += ["", "  (The Wald and robust score tests allow for clusters; the others do not.)"]
    if results._fit.firth:
        lines += ["", "  (Firth's penalised likelihood, with profile-likelihood limits.)"]
    return r.printout(results, lines)


@np.errstate(over="ignore")
def coxme(results: "FrailtyResults", alpha: float) -> Summary:
    """Follow ``summary.coxme``."""
    fit, events = results._fit, results.n_events
    lines = [
        f"Mixed effects Cox model ({results.model.frailty} frailty, method {results.method})",
        f" Formula: {results._design.formula}",
        "",
        f"  events, n = {events}, {results.nobs}",
        *r.deleted(results),
        "",
        "Random effects:",
    ]
    groups, variables, variances, correlations = [], [], [], []
    for layout, part in zip(results._layouts, fit.components, strict=True):
        for (kind, columns), estimate in zip(part.labels, part.estimates, strict=True):
            if kind == "var":
                groups.append(layout.group)
                variables.append(layout.columns[columns[0]])
                variances.append(estimate)
            else:
                spread = np.sqrt(part.estimates[list(columns)].prod()) if kind == "cov" else 1
                name = layout.label("corr" if kind == "cov" else kind, columns)
                correlations.append(f"  {name} = {r.number(estimate / (spread or np.nan))}")
    spreads = {"sd": r.numbers(np.sqrt(variances)), "variance": r.numbers(variances)}
    numbering = [str(k + 1) for k in range(len(groups))]
    lines += r.matrix(numbering, {"group": groups, "variable": variables} | spreads) + correlations

    found = fit.likelihoods
    chisq = 2 * (np.array([found.marginal, found.conditional]) - results._null_loglike)
    df = np.array([fit.parameter_count, found.effective_parameters])
    table = {"Chisq": chisq, "df": df, "AIC": chisq - 2 * df, "BIC": chisq - np.log(events) * df}
    cells = [(name, [f"{x:.2f}" for x in column]) for name, column in table.items()]
    cells.insert(2, ("p", r.numbers(chdtrc(df, chisq), 4)))
    lines += r.matrix(["Integrated loglik", " Penalized loglik"], dict(cells))
    if len(results._names):
        beta, z = results.params.to_numpy(), results.tvalues.to_numpy()
        estimates = {"coef": beta, "exp(coef)": np.exp(beta), "se(coef)": results.bse.to_numpy()}
        tests, p = {"z": z.round(2)}, ("p", two_sided(z, np.inf))
        lines += ["", "Fixed effects:"]
        lines += r.coefficients(r.names(results._names), estimates, tests, p, stars=False)
    return r.printout(results, lines)


def _test(tests: pd.Series, name: str, between: str) -> str:
    return f"{r.number(round(tests[name], 2))}{between}p={r.p_values([tests[name + '_p']], 1)[0]}"
