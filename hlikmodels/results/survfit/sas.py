"""What PROC LIFETEST prints, gathered from a `SurvFit`'s results."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from hlikmodels._typing import Floats
from hlikmodels.inference.nonparametric.steps import Steps
from hlikmodels.reporting import lifetest
from hlikmodels.reporting.curves import MOST_LISTED, CurveDescription, round_times
from hlikmodels.reporting.document import Block, Summary
from hlikmodels.reporting.labels import Labels
from hlikmodels.results.curve_frames import numbers, relabelled
from hlikmodels.results.survfit.grouped import GroupedCurves


def why_no_layout(about: CurveDescription, steps: Steps) -> str:
    """Name what PROC LIFETEST cannot do with these curves, if there is anything."""
    reasons = {
        "interval-censored times": about.interval_censored,
        "start times": about.intervals or about.start_time is not None,
        "negative times": steps.exits.time.min() < 0,
        "robust variances": about.variance == "robust",
        "fractional weights": not about.whole_weights,
        "the one-sample test": about.expected,
        f"over {MOST_LISTED} curves": len(about.labels) > MOST_LISTED,
    }
    return next(filter(reasons.get, reasons), "")


def lifetest_summary(
    fit: Any, estimator: GroupedCurves, totals: Floats, times: Any, labels: Labels, alpha: float
) -> Summary:
    """Lay out the results `fit`, whose curves have these `totals` of subjects and outcomes."""
    about = estimator.description
    steps = estimator.steps(*about.curves[0])
    if reason := why_no_layout(about, steps):
        raise ValueError(f"There is no layout of PROC LIFETEST for {reason}. Use style='standard'.")
    named = replace(about, labels=relabelled(labels, ["group", "stratum"], about.labels))
    remarks, listed = [], times is None and totals[0].sum() <= lifetest.MOST_LINES
    if times is None and not listed:
        times = round_times(steps.exits.time)
        remarks.append(f"Over {lifetest.MOST_LINES:,} subjects are not listed; choose any times=.")
    times = None if listed else np.unique(numbers(times, "times"))
    starts = steps.runs.first if times is None else len(times) * np.arange(len(about.labels))

    def split(frame: pd.DataFrame) -> list[pd.DataFrame]:
        return [frame[a:b] for a, b in pairwise([*starts, len(frame)])]

    blocks: list[Block] = []
    if about.competing:
        for code, cause in enumerate(about.causes, 1):
            curves = split(fit.cumulative_incidence(times, cause=cause, alpha=alpha))
            curves = [curve[curve["events"] > 0] for curve in curves] if listed else curves
            blocks += lifetest.incidence_tables(named, code, curves, totals, alpha)
            for test in estimator.gray_tests(0, [code]) if about.compared else ():
                blocks.append(lifetest.gray_table(test.statistic, test.df))
        return lifetest.printout(named, blocks, remarks)

    curves = split(fit.survival_function(times, alpha=alpha))
    figures = fit.quantiles([0.75, 0.5, 0.25], alpha=alpha), fit.restricted_mean(alpha=alpha)
    blocks += lifetest.survival_tables(named, curves, listed, totals, *figures, alpha)
    remarks.append("* marks a censored time." * bool(listed and totals[-1].any()))
    if about.compared:
        tests = {}
        for name, weights in {"Log-Rank": "log-rank", "Wilcoxon": "gehan"}.items():
            test = fit.logrank(weights=weights, inference="auto")
            tests[name] = replace(test, table=test.table.rename(labels.group))
            remarks.append(f"{name}: {test.verdict}" * bool(test.note))
        exposure = np.add.reduceat(steps.exits.weight * steps.exits.time, steps.runs.first)
        exponential = None if about.stratified else _exponential_test(totals[1], exposure)
        blocks += lifetest.rank_tables(named, tests, exponential)
    return lifetest.printout(named, blocks, remarks)


def _exponential_test(events: Floats, exposure: Floats) -> float:
    """The likelihood-ratio statistic for equal constant hazards."""
    if (exposure <= 0).any():
        return np.nan
    return 2 * xlogy(events, events / exposure * exposure.sum() / events.sum()).sum()
