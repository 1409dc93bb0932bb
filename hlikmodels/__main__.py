"""Print the summary of a fit: ``python -m hlikmodels "FORMULA" DATASET_OR_CSV``."""

import argparse
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hlikmodels as hm
from hlikmodels.formula import build_design
from hlikmodels.formula.survival import SeveralCauses


def choose_model(formula: str, data: pd.DataFrame, family: str | None) -> Any:
    """Pick the class, and unless it is given the family, from the formula's outcome."""
    left = formula.partition("~")[0].strip()
    if left and not re.match(r"Surv\s*\(", left):
        design = build_design(
            formula, data, outcome="values", allow=("random", "offset", "cluster")
        )
        outcome = design.values
        binary = outcome.trials is not None or np.isin(outcome.values, (0, 1)).all()
        kind = hm.HGLM if design.random else hm.GLM
        return kind(formula, data, family=family or ("binomial" if binary else "gaussian"))
    if not left:
        return hm.MultivariateNormal(formula, data, dist=family or "normal")
    if family or re.search(r"type\s*=\s*.(left|interval)", left):
        return hm.SurvReg(formula, data, dist=family or "weibull")
    try:
        return hm.CoxPH(formula, data)
    except SeveralCauses:
        return hm.CompetingRisks(formula, data)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m hlikmodels", description="Summarise a fit.")
    parser.add_argument("formula", help='such as "Surv(time, status) ~ sex + age + (1|id)"')
    parser.add_argument("data", help="a CSV file, or the name of a bundled data set")
    parser.add_argument(
        "--family", help="such as poisson, or weibull for a parametric Surv() model"
    )
    given = parser.parse_args(arguments)
    try:
        is_file = Path(given.data).suffix or Path(given.data).is_file()
        data = pd.read_csv(given.data) if is_file else hm.datasets.load(given.data)
        # The summary repeats the warnings.
        with warnings.catch_warnings(action="ignore", category=hm.HlikWarning):
            print(choose_model(given.formula, data, given.family).fit().summary())
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
