"""Planning a study that will be analysed by a Cox model."""

import math
from numbers import Real
from typing import Any

from scipy.special import exprel, ndtr, ndtri

from hlikmodels.results.plan import CoxPlan


def plan_cox(
    n: int | None = None,
    *,
    hazard_ratio: float | None = None,
    margin: float | None = None,
    event_rate: float | None = None,
    median_survival: float | None = None,
    event_probability: float | None = None,
    follow_up: float | None = None,
    accrual: float = 0.0,
    dropout_rate: float = 0.0,
    covariates: int = 1,
    allocation: float | None = None,
    sd: float | None = None,
    r_squared: float = 0.0,
    alpha: float = 0.05,
    power: float | None = None,
) -> CoxPlan:
    """Expected events, events per variable and power of a planned study, or the size that it needs.

    Give one of `event_rate`, `median_survival` and `event_probability`. All times and rates are in
    one unit of your choice.

    Parameters
    ----------
    n : int, optional
        Subjects to enrol. By default, the fewest that reach `power`.
    hazard_ratio : float, optional
        The effect to detect: treated against control, or per unit of a covariate that has `sd`.
        With a `margin` it is the true ratio, and 1 by default.
    margin : float, optional
        For non-inferiority, the hazard ratio to rule out, such as 1.3. The study succeeds if the
        two-sided interval of level 1 - `alpha` lies on the side of it where `hazard_ratio` is.
    event_rate : float, optional
        Events per subject and unit of time among controls: a constant hazard.
    median_survival : float, optional
        The median time to the event among controls, under a constant hazard.
    event_probability : float, optional
        The share of all subjects whose event will be seen. It stands for the rate, `follow_up`,
        `accrual` and `dropout_rate` together.
    follow_up : float, optional
        The time from the last subject's entry to the close of the study.
    accrual : float, default 0
        The time over which subjects enter, at an even pace.
    dropout_rate : float, default 0
        Losses to follow-up per subject and unit of time.
    covariates : int, default 1
        The coefficients of the model, that of the effect included.
    allocation : float, default 0.5
        The share of subjects who are treated.
    sd : float, optional
        For a continuous covariate, its standard deviation. The event rate is then that of all
        subjects together.
    r_squared : float, default 0
        The share of that covariate's variance that the others explain; 0 under randomisation.
    alpha : float, default 0.05
        The level of the two-sided test. Against a `margin` the one-sided level is half of it.
    power : float, default 0.8
        The power to aim at.

    Returns
    -------
    CoxPlan

    Examples
    --------
    >>> hm.plan_cox(hazard_ratio=0.7, median_survival=2, accrual=3, follow_up=2).required_events
    247
    >>> hm.plan_cox(margin=1.3, event_probability=0.2, power=0.9).required_events
    611
    """
    power = 0.8 if power is None else power
    hazard_ratio, null = 1.0 if hazard_ratio is None else hazard_ratio, margin or 1.0
    _check(0, 1, alpha=alpha, allocation=allocation)
    _check(alpha / 2, 1, power=power)
    _check(0, 1, closed="lower", r_squared=r_squared)
    _check(0, 1, closed="upper", event_probability=event_probability)
    _check(0, math.inf, hazard_ratio=hazard_ratio, margin=margin, n=n, covariates=covariates, sd=sd)
    _check(0, math.inf, event_rate=event_rate, median_survival=median_survival)
    _check(0, math.inf, "lower", follow_up=follow_up, accrual=accrual, dropout_rate=dropout_rate)
    if (n or 0) % 1 or covariates % 1:
        raise ValueError("n and covariates must be whole numbers.")
    if hazard_ratio == null == 1:
        raise ValueError(
            "hazard_ratio must differ from 1: it is the effect to detect. To show that there is "
            "little or none, give a margin."
        )
    if null != 1 and (hazard_ratio - null) * (1 - null) <= 0:
        raise ValueError(
            f"hazard_ratio={hazard_ratio:g} is at or beyond margin={null:g}, so no study can show "
            "non-inferiority. The margin is the least harm to rule out, such as 1.3."
        )
    if sd is not None and allocation is not None:
        raise ValueError("Give allocation for two arms or sd for a continuous covariate, not both.")
    if [event_rate, median_survival, event_probability].count(None) != 2:
        raise ValueError("Give exactly one of event_rate, median_survival and event_probability.")

    treated = 0.0 if sd else allocation or 0.5
    assumptions = [
        ("Hazard ratio", f"{hazard_ratio:g}"),
        ("Covariate's SD", f"{sd:g}") if sd else ("Share treated", f"{100 * treated:.4g}%"),
        ("Two-sided level", f"{alpha:g}"),
        ("Coefficients", f"{covariates:g}"),
    ]
    if null != 1:
        assumptions.insert(1, ("Non-inferiority margin", f"{null:g} (one-sided {alpha / 2:g})"))
    if r_squared:
        assumptions.append(("R-squared on the others", f"{r_squared:g}"))
    if event_probability is None:
        if follow_up is None or follow_up + accrual == 0:
            raise ValueError("Give follow_up, the time from the last entry to the study's close.")
        rate = event_rate or math.log(2) / (median_survival or math.nan)
        event_probability = 0.0
        for share, hazard in [(1 - treated, rate), (treated, rate * hazard_ratio)]:
            # Entry is uniform over the accrual, and the hazards of event and dropout are constant.
            leaving = hazard + dropout_rate
            remaining = math.exp(-leaving * follow_up) * exprel(-leaving * accrual)
            event_probability += share * (hazard / leaving * (1 - remaining))
        median = f"median {math.log(2) / rate:.4g}"
        assumptions += [
            ("Event rate" if sd else "Event rate in controls", f"{rate:.4g} ({median})"),
            ("Dropout rate", f"{dropout_rate:g}"),
            ("Accrual period", f"{accrual:g}"),
            ("Further follow-up", f"{follow_up:g}"),
        ]
    elif follow_up is not None or accrual or dropout_rate:
        raise ValueError(
            "event_probability already allows for follow_up, accrual and dropout_rate. "
            "Leave them out, or give event_rate or median_survival."
        )

    spread = (sd or math.sqrt(treated * (1 - treated))) * math.sqrt(1 - r_squared)
    effect = math.log(hazard_ratio / null) * spread
    # By Schoenfeld's formula the test's statistic is normal, with mean √events × effect.
    needed = float(ndtri(power) - ndtri(alpha / 2)) ** 2  # events × effect²
    required_events = math.ceil(needed / effect**2)
    required_n = math.ceil(round(required_events / event_probability, 9))
    n = int(n or required_n)
    events = float(n * event_probability)
    detectable = math.copysign(min(math.sqrt(needed / events) / spread, 700), effect)
    return CoxPlan(
        n=n,
        event_probability=float(event_probability),
        expected_events=events,
        events_per_variable=events / covariates,
        power=float(ndtr(math.sqrt(events) * abs(effect) + ndtri(alpha / 2))),
        target_power=power,
        required_events=required_events,
        required_n=required_n,
        detectable_hazard_ratio=null * math.exp(detectable),
        assumptions=tuple(assumptions),
    )


def _check(lower: float, upper: float, closed: str = "", **arguments: Any) -> None:
    """Require each argument that was given to lie between the bounds, or on the `closed` one."""
    for name, x in arguments.items():
        if x is None or x == {"lower": lower, "upper": upper}.get(closed):
            continue
        if not isinstance(x, Real) or not lower < float(x) < upper:
            wanted = f"{'at least' if closed == 'lower' else 'above'} {lower:g}"
            if upper < math.inf:
                wanted += f" and {'at most' if closed == 'upper' else 'below'} {upper:g}"
            raise ValueError(f"{name} must be a number {wanted}, not {x!r}.")
