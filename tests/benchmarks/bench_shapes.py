"""Fits to 100,000 rows of awkward shape, from a data frame to estimates with standard errors."""

from functools import partial

import numpy as np
import pandas as pd
from harness import R, Workload
from sweep import MODELS, SURVIVAL, shaped

ROWS = 100_000


def matrix(data, terms, intercept=False):
    """Build what the peers that take arrays need; this counts in their time."""
    columns = [np.ones(len(data))] * intercept + [data[[t for t in terms if t in data]]]
    if "factor(f)" in terms:
        columns.append(pd.get_dummies(data["f"], drop_first=True, dtype=float))
    return np.column_stack(columns)


def pypi_survival(terms, data):
    import survival

    strata = {"strata": data["s"].to_numpy(np.int32)} if "strata(s)" in terms else {}
    time, status = data["time"].to_numpy(), data["status"].to_numpy(np.int32)
    return survival.regression.coxph_fit_raw(
        time, status, matrix(data, terms), method="efron", resid=False, **strata
    )


def statsmodels(terms, data):
    from statsmodels.discrete.discrete_model import Logit

    X = matrix(data, terms, intercept=True)
    return Logit(data["status"].to_numpy(), X, check_rank=False).fit(disp=0).bse


def glum(terms, data):
    from glum import GeneralizedLinearRegressor

    X, y = data[[t for t in terms if t in data]], data["status"].to_numpy()
    if "factor(f)" in terms:
        X = X.assign(f=data["f"].astype("category"))
    options = {"family": "binomial", "alpha": 0, "gradient_tol": 1e-8, "drop_first": True}
    return GeneralizedLinearRegressor(**options).fit(X, y).std_errors(X, y, robust=False)


def gpboost(terms, data):
    import gpboost

    model = gpboost.GPModel(group_data=data[["g"]], likelihood="bernoulli_logit")
    model.fit(y=data["status"].to_numpy(), X=matrix(data, terms, intercept=True))
    return model.get_coef(std_err=True)


def comprisk(terms, data):
    from comprisk import FineGrayRegression

    model = FineGrayRegression(cause=1, robust_se=True)
    return model.fit(matrix(data, terms), time=data["time"], event=data["cause"])


def peers(model, right):
    terms, cox = right.split(" + "), f"{SURVIVAL} ~ {right}"
    return {
        "Cox": {"PyPI survival": partial(pypi_survival, terms)},
        "Frailty": {"coxme": R("coxme", f"coxme({cox} + (1|g), d)")},
        "Fine-Gray": {"comprisk": partial(comprisk, terms)},
        "Weibull": {"survreg": R("survival", f"survreg({cox}, d)")},
        "Logistic": {"statsmodels": partial(statsmodels, terms), "glum": partial(glum, terms)},
        "Logistic mixed": {"gpboost": partial(gpboost, terms)},
        "Linear mixed": {"lmer": R("lme4", f"lmer(y ~ {right} + (1|g), d)")},
    }[model]


def workload(model, shape, rows=ROWS):
    kind, outcome, random, options = MODELS[model]
    right = shaped(shape, 4000)[1]

    method = "ML" if model == "Logistic mixed" else None  # Laplace's method, as in gpboost

    def ours(data):
        result = kind(f"{outcome} ~ {right}{random}", data, **options).fit(method)
        assert result.converged
        return result.bse

    name = f"{model}, {shape}" if rows == ROWS else f"{model}, {rows // 10:,} strata, {rows:,} rows"
    name += ", Laplace ML" if method else ""
    return Workload(name, lambda: shaped(shape, rows)[0], ours, peers(model, right))


WIDE = ("200 covariates", "500 levels")
WORKLOADS = [
    *(workload("Cox", s) for s in (*WIDE, "10,000 strata", "nearly all ties", "99% censored")),
    *(workload("Frailty", s) for s in (*WIDE, "10,000 strata", "4 clusters", "99% censored")),
    workload("Frailty", "10,000 strata", 10_000),
    *(workload("Logistic mixed", s) for s in (*WIDE, "4 clusters", "99% censored")),
    *(workload(m, s) for m in ("Fine-Gray", "Weibull", "Logistic", "Linear mixed") for s in WIDE),
]
