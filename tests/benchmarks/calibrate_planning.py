"""The power, in %, that `plan_cox` promises against a margin, and that Cox fits then have."""

import sys

import numpy as np

import hlikmodels as hm

DESIGNS = [(1.3, 1.0, 0.5), (1.8, 1.0, 0.5), (1.3, 0.85, 2 / 3), (0.7, 1.0, 2 / 3)]
TRIAL = {"event_rate": 0.3, "accrual": 2, "follow_up": 1, "dropout_rate": 0.1}


def succeeds(rng, n, margin, ratio, allocation):
    arm = np.arange(n) < allocation * n
    failure = rng.exponential(1 / (0.3 * ratio**arm))
    end = np.minimum(rng.uniform(1, 3, n), rng.exponential(10, n))
    data = {"time": np.minimum(failure, end), "status": failure < end, "arm": 1 * arm}
    lower, upper = np.exp(hm.CoxPH("Surv(time, status) ~ arm", data).fit().conf_int().iloc[0])
    return upper < margin if margin > 1 else lower > margin


def main(replicates=4000):
    print("| Margin | True ratio | Share treated | Subjects | Planned | Found |")
    for margin, ratio, share in DESIGNS:
        plan = hm.plan_cox(margin=margin, hazard_ratio=ratio, allocation=share, **TRIAL)
        rng = np.random.default_rng(0)
        found = np.mean([succeeds(rng, plan.n, margin, ratio, share) for _ in range(replicates)])
        cells = f"{share:.2f} | {plan.n:,} | {100 * plan.power:.1f} | {100 * found:.1f}"
        print(f"| {margin} | {ratio} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
