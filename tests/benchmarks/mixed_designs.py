"""Fit awkward random designs by ML, and compare with lme4 and glmmTMB.

    python tests/benchmarks/mixed_designs.py [--count 200] [--first 0]

The designs are unbalanced, with tiny clusters, rare outcomes, covariates in the millions and true
variances of 0. A design passes if its ML and default fits converge, and our log-likelihood at each
peer's estimates is at most 1e-4 above that at ours.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import rscript_with
from scipy.special import expit

import hlikmodels as hm
from hlikmodels._threads import numerics

TOLERANCE = 1e-4
FAMILIES = ("gaussian", "binary", "poisson", "gaussian", "binomial", "negativebinomial", "gamma")
TERMS = ("(1|g)", "(1|g) + (1|h)", "(x|g)", "(1|g) + (1|sub)", "(1|g) + (0 + x|g)")

PEERS = """
suppressMessages({library(lme4); library(glmmTMB); library(jsonlite)})
folder <- commandArgs(TRUE)[1]
cases <- fromJSON(file.path(folder, "cases.json"), simplifyVector = FALSE)
attempt <- function(fit) tryCatch(suppressWarnings(suppressMessages(fit)), error = function(e) NULL)
record <- function(beta, covariances, scale)
  list(beta = unname(beta), scale = scale,
       terms = unname(Map(function(group, m) list(group = sub("[.][0-9]+$", "", group),
         columns = I(colnames(m)), matrix = I(as.vector(m))), names(covariances), covariances)))
found <- lapply(cases, function(case) {
  d <- read.csv(file.path(folder, paste0(case$seed, ".csv")))
  f <- as.formula(case$formula)
  family <- switch(case$family, gaussian = gaussian(), binomial = binomial(), poisson = poisson(),
                   negativebinomial = nbinom2(), gamma = Gamma("log"))
  list(
    glmmTMB = attempt({
      m <- glmmTMB(f, d, family)
      scale <- if (case$family == "negativebinomial") 1 / sigma(m) else sigma(m)^2
      record(fixef(m)$cond, VarCorr(m)$cond, scale)
    }),
    lme4 = if (case$family != "negativebinomial") attempt({
      m <- if (case$family == "gaussian") lmer(f, d, REML = FALSE) else glmer(f, d, family)
      record(fixef(m), VarCorr(m), sigma(m)^2)
    }))
})
write_json(found, file.path(folder, "found.json"), digits = NA, auto_unbox = TRUE, null = "null")
"""


def design(seed):
    """Return a formula, its data, a family and a link."""
    rng = np.random.default_rng(seed)
    family, terms = FAMILIES[seed % len(FAMILIES)], TERMS[seed % len(TERMS)]
    groups = rng.choice([6, 15, 40, 100])
    sizes = 1 + rng.geometric(1 / rng.choice([2, 4, 12]), groups)
    sizes[rng.random(groups) < 0.2] = 1
    sizes[:2] += 10
    g = np.repeat(np.arange(groups), sizes)
    n = len(g)
    h, sub = rng.permutation(np.arange(n) % rng.choice([3, 8])), 3 * g + rng.integers(3, size=n)
    x, z = rng.normal(size=n), rng.normal(size=groups)[g]
    eta = rng.choice([0, 1, -2.5]) + 0.5 * x + 0.3 * z

    def effects(codes):
        return rng.choice([0, 0.3, 1]) * rng.normal(size=codes.max() + 1)[codes]

    eta += effects(g) + effects(h) * ("|h" in terms) + effects(sub) * ("|sub" in terms)
    eta += 0.5 * x * effects(g) * ("x|g" in terms)
    trials = rng.integers(1, 12, n)
    y = {
        "gaussian": lambda: rng.choice([1, 1e4]) * (eta + rng.normal(size=n)),
        "binary": lambda: rng.binomial(1, expit(eta)),
        "binomial": lambda: rng.binomial(trials, expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negativebinomial": lambda: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, n)),
        "gamma": lambda: np.exp(eta) * rng.gamma(3, 1 / 3, n),
    }[family]()
    if not y.any():
        y[0] = 1
    z = z if rng.random() < 0.6 else 5e6 + 1e6 * z
    data = pd.DataFrame({"y": y, "trials": trials, "x": x, "z": z, "g": g, "h": h, "sub": sub})
    outcome = "cbind(y, trials - y)" if family == "binomial" else "y"
    link = "log" if family == "gamma" else None
    return f"{outcome} ~ x + z + {terms}", data, family.replace("binary", "binomial"), link


def fit_peers(designs):
    with tempfile.TemporaryDirectory() as folder:
        cases = []
        for seed, (formula, data, family, _) in designs.items():
            data.to_csv(Path(folder, f"{seed}.csv"), index=False)
            cases.append({"seed": seed, "formula": formula, "family": family})
        Path(folder, "cases.json").write_text(json.dumps(cases))
        Path(folder, "peers.R").write_text(PEERS)
        command = [rscript_with("glmmTMB"), str(Path(folder, "peers.R")), folder]
        subprocess.run(command, check=True, timeout=3600)
        return json.loads(Path(folder, "found.json").read_text())


@numerics
def loglike_at(results, peer):
    """Evaluate our ML objective at a peer's estimates."""
    fit, model = results._fit, results.model
    ancillary = np.sqrt if model.family == "negativebinomial" else np.log
    x = [
        np.linalg.solve(fit.to_user, peer["beta"]),
        ancillary([peer["scale"]])[: len(fit.ancillary)],
    ]
    for term, law in zip(model.design.random, fit.effects.laws, strict=True):
        columns = [name.replace("Intercept", "(Intercept)") for name in term.columns]
        [found] = [
            t for t in peer["terms"] if (t["group"], t["columns"]) == (term.group.name, columns)
        ]
        inverse = np.linalg.inv(law.basis)
        matrix = inverse @ np.reshape(found["matrix"], inverse.shape) @ inverse.T
        x.append(matrix[tuple(np.transpose(law.pairs))])
    x = fit.model.domain.project(np.concatenate(x))
    point = None
    for _ in range(3):  # each evaluation refines the mode of the last
        point = fit.method.at(fit.model, x, point)
    return point.value


def compare(formula, data, family, link, peers):
    """Return what went wrong, and by how much each peer's estimates beat ours."""
    try:
        model = hm.HGLM(formula, data, family=family, link=link)
        ml, default = model.fit("ML"), model.fit()
    except ValueError as error:
        return [str(error)], {}
    faults = [f"{r.method}: {r.convergence.message}" for r in (ml, default) if not r.converged]
    if ml.separation.ne(0).any():  # our maximum is then a limit that no finite estimates reach
        return faults, {}
    gaps = {name: loglike_at(ml, peer) - ml.llf for name, peer in peers.items() if peer}
    faults += [f"{name} is better by {gap:.2g}" for name, gap in gaps.items() if gap > TOLERANCE]
    return faults, gaps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    designs = {seed: design(seed) for seed in range(given.first, given.first + given.count)}
    failed, gaps = 0, []
    for (seed, case), peers in zip(designs.items(), fit_peers(designs), strict=True):
        faults, gap = compare(*case, peers)
        gaps.append(gap)
        if faults:
            failed += 1
            print(f"seed {seed}, {case[2]}, {case[0]}: {'; '.join(faults)}")
    print(f"{len(designs) - failed} of {len(designs)} designs pass.")
    for name, gap in pd.DataFrame(gaps).items():
        print(
            f"{name}: compared on {gap.count()}; at best {gap.max():.1e} above ours, and more than "
            f"{TOLERANCE:g} below on {(gap < -TOLERANCE).sum()}."
        )
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
