"""Coverage and size, in %, of `MeanCumulative`'s defaults and of the large-sample figures."""

import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

import hlikmodels as hm

sys.path.append(str(Path(__file__).parents[1]))
from recurrent_designs import recurrent_events, true_mean

TIMES = np.array([1, 3, 4.5])
DESIGNS = {  # subjects in each arm, their frailty variances, and further options
    "10 and 10": ([10, 10], 1, {}),
    "10 and 50, variances 2 and 0": ([10, 50], [2, 0], {}),
    "20 and 20, deaths": ([20, 20], 1, {"death": 0.3}),
    "20 and 20, 0.5 events each": ([20, 20], 1, {"rate": 0.17}),
    "15, 15 and 30": ([15, 15, 30], 1, {}),
    "30 and 120, variance 2": ([30, 120], 2, {}),
    "40 matched pairs, as strata": ([40, 40], 1, {}),
    "400 and 400, deaths": ([400, 400], 1, {"death": 0.3}),
}


def trial(rng, name):
    sizes, variances, options = DESIGNS[name]
    data = recurrent_events(rng, sizes, variances, **options)
    strata = f" + strata(id %% {sizes[0]})" * ("strata" in name)
    death = 2 if (data.status == 2).any() else None
    model = hm.MeanCumulative(
        f"Surv(start, stop, status) ~ arm + cluster(id){strata}", data, death=death, timefix=False
    )
    truth = true_mean(TIMES, np.ravel(variances)[0], **options)
    for fit in model.fit(), model.fit(inference="wald"):
        first = fit.mean_function(TIMES).head(len(TIMES))
        covered = ((first.lower < truth) & (truth < first.upper)).where(first["mean"].notna())
        ratio = np.nan
        with suppress(ValueError):  # an arm without events
            ratio = np.nan if strata else fit.compare(3).table["p"].iloc[0] < 0.05
        yield [*(np.nan * truth if strata else covered.astype(float)), fit.test().p < 0.05, ratio]


def main(replicates=1000):
    warnings.simplefilter("ignore")
    print("| Subjects | Coverage at 1 | at 3 | at 4.5 | Size of `test` | of `compare(3)` |")
    for name in DESIGNS:
        rng = np.random.default_rng(0)
        auto, wald = 100 * np.nanmean([[*trial(rng, name)] for _ in range(replicates)], axis=0)
        cells = (
            "" if np.isnan(a) else f"{a:.1f} ({w:.1f})" for a, w in zip(auto, wald, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
