"""What is judged of a fit: a prediction for each row, and the measures that suit it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Design, Rows
from hlikmodels.inference.quantities.base import Predictor, Quantity
from hlikmodels.inference.quantities.limits import Columns, Evaluation
from hlikmodels.inference.quantities.linearised import Linearised
from hlikmodels.inference.survival.diagnostics import finite_ranking
from hlikmodels.inference.validation import measures
from hlikmodels.inference.validation.optimism import Judge
from hlikmodels.inference.validation.sample import Sample
from hlikmodels.results.curve_frames import numbers
from hlikmodels.results.prediction.answers import Predictions
from hlikmodels.results.prediction.causes import cause_positions
from hlikmodels.results.prediction.requests import Request, Requests
from hlikmodels.results.time_terms import refuse_changing
from hlikmodels.results.validation.samples import outcome_kind

MOST_TIMES, MOST_LEVELS = 1_000, 50


class _Bare(NamedTuple):
    """Gives a prediction to each row that was asked about, and NaN to those not `kept`."""

    size: int
    kept: Ints

    @property
    def points(self) -> tuple[np.ndarray, ...]:
        return (self.kept,)

    def label(self, columns: Columns) -> Floats:
        found = np.full(self.size, np.nan)
        found[self.kept] = columns["estimate"]
        return found


@dataclass(frozen=True)
class Target:
    """One row of a table of validation, with its `labels`: any cause, time, level or cut."""

    kind: str  # of the outcome
    labels: dict[str, Any]
    ask: Callable[[Requests], Request[Any]]
    measures: Judge
    recoded: Callable[[Sample], Sample] = replace  # gives the event a status of 1

    @property
    def judge(self) -> Judge:
        """A function that can travel to a worker, as it does not hold the fit."""
        recode, measure = self.recoded, self.measures
        return lambda sample, predicted: measure(recode(sample), predicted)

    def predicted(self, predictions: Predictions, design: Design) -> Floats:
        """Predict for the rows of a `design`."""
        return defined(predictions.estimates(self.ask)[design.kept])


def defined(predicted: Floats) -> Floats:
    """Refuse predictions of which some are NaN."""
    if np.isnan(predicted).any():
        raise ValueError(
            "Some rows have no prediction to judge, as when separation leaves it undetermined. For "
            "finite estimates, use Firth's penalty or a simpler model."
        )
    return predicted


def _recoded(cause: int | None, competing: bool, sample: Sample) -> Sample:
    """Single out a `cause`, which the others rule out if they are `competing`, or else censor."""
    if cause is None:
        return sample
    return replace(sample, y=np.where(sample.y == cause, 1.0, 2.0 * competing * (sample.y > 0)))


def targets_of(
    model: Any,
    design: Design,
    newdata: Any,
    times: Any,
    cause: Any,
    random: bool,
    calls: int = 1,
) -> list[Target]:
    """List what to judge at the rows of `design`, which are those of `newdata` or of the fit.

    Each will be judged in so many `calls`.
    """
    kind, causes = outcome_kind(model, design), getattr(model, "causes", None)
    if hasattr(model, "transitions"):
        raise ValueError(
            "The predictions of a multi-state model cannot be validated. concordance() judges each "
            "transition in the data of the fit."
        )
    if cause is not None and causes is None:
        raise ValueError("cause= is for a model of CompetingRisks.")
    if kind != "time":
        if times is not None:
            raise ValueError("times= is for a model of event times, such as CoxPH.")
        if kind == "levels":
            return _of_levels(model, newdata, random)
        measure = measures.of_risks if kind == "binary" else measures.of_values
        return [Target(kind, {}, partial(_mean, newdata, random), measure)]
    if times is not None and len(times := numbers(times, "times")) > MOST_TIMES:
        raise ValueError(f"There are {len(times):,} times; the limit is {MOST_TIMES:,}.")
    read = cache(lambda requests: requests.labelled.rows(newdata, random=random))
    wanted = [0] if causes is None else cause_positions(causes, cause)
    found, start = [], design.survival.start
    for k in wanted:
        labels = {"cause": causes[k]} if causes and len(wanted) > 1 else {}
        status = None if causes is None else 1 + model.design.survival.causes.index(causes[k])
        if times is None:
            measure = partial(measures.of_scores, model.response.shift_invariant, calls)
            competing = getattr(model, "hazard", None) == "subdistribution"
            recoded = partial(_recoded, status, competing)
            found.append(Target(kind, labels, partial(_score, read, k), measure, recoded))
        for time in () if times is None else times:
            ask = partial(_risk, read, k, None if start is None else start.min(), time)
            measure = partial(measures.at_time, time, calls)
            recoded = partial(_recoded, status, True)
            found.append(Target(kind, labels | {"time": time}, ask, measure, recoded))
    return found


def _of_levels(model: Any, newdata: Any, random: bool) -> list[Target]:
    """Judge as a binary outcome each level, or if they are in order, being above each cut."""
    levels, parts = model.design.values.levels, model.coefficient_parts
    if len(levels) > MOST_LEVELS:
        raise ValueError(
            f"The outcome has {len(levels):,} levels, and validate() judges at most {MOST_LEVELS}. "
            "concordance() takes any number."
        )
    events = [({"level": level}, slice(k, k + 1)) for k, level in enumerate(levels)]
    if "thresholds" in parts:
        cuts = parts["thresholds"].labels
        events = [({"cut": cut}, slice(k + 1, len(levels))) for k, cut in enumerate(cuts)]
    ask = cache(partial(_mean, newdata, random))
    return [
        Target(
            "levels", labels, partial(_chance, ask, own), measures.of_risks, partial(_among, own)
        )
        for labels, own in events
    ]


def _among(levels: slice, sample: Sample) -> Sample:
    return replace(sample, y=1.0 * ((sample.y >= levels.start) & (sample.y < levels.stop)))


def _chance(
    ask: Callable[[Requests], Request[Any]], levels: slice, requests: Requests
) -> Request[Any]:
    """Ask for the chance of any of some `levels`."""
    request = ask(requests)
    each, size = request.quantity, len(request.frame.kept)

    def linearise(eta: Predictor) -> Linearised:
        chances = each.evaluate(eta).value.reshape(-1, size)
        return Linearised(chances[levels].sum(axis=0).clip(max=1))

    return replace(request, quantity=Quantity(linearise))


def latent_order(newdata: Any, random: bool) -> Target:
    """Rank the rows of an ordinal outcome by their latent means, as if a high level came soon."""

    def ask(requests: Requests) -> Request[Any]:
        request = requests.predict(newdata, "link", random, None)
        sign = requests.labelled.model.response.sign
        frame: Any = _frame(requests, request.frame.rows)
        return Request(_ranking(sign, slice(None)), request.cases, frame)

    def recoded(sample: Sample) -> Sample:
        return replace(sample, stop=sample.y.max() + 1 - sample.y, y=np.ones(len(sample.y)))

    return Target("levels", {}, ask, partial(measures.of_scores, False, 1), recoded)


def _frame(requests: Requests, rows: Rows) -> _Bare:
    return _Bare(len(rows.index), requests.labelled.unstack(rows.kept)[0])


def _mean(newdata: Any, random: bool, requests: Requests) -> Request[Any]:
    request: Request[Any] = requests.predict(newdata, "response", random, None)
    return replace(request, frame=_frame(requests, request.frame.rows))


def _risk(
    read: Callable[[Requests], Rows], k: int, entry: float | None, time: float, requests: Requests
) -> Request[Any]:
    """Ask for the risk of cause k by a `time`, given no failure before any first `entry`."""
    cases, causes = requests.cases(rows := read(requests)), requests.labelled.causes
    frame: Any = _frame(requests, rows)
    later = requests.risk(cases, time, k)
    if entry is None:
        return Request(later, cases, frame)
    earlier = [requests.risk(cases, entry, j) for j in range(1 if causes is None else len(causes))]

    def linearise(eta: Predictor) -> Linearised:
        *before, after = (Evaluation(each, eta).estimate for each in (*earlier, later))
        return Linearised(np.clip((after - before[k]) / (1 - sum(before)), 0, 1))

    return Request(Quantity(linearise), cases, frame)


def _score(read: Callable[[Requests], Rows], k: int, requests: Requests) -> Request[Any]:
    """Ask for the linear predictor of cause k, with the sign of a risk."""
    advice = "Use validate(times=), which judges the risks by each time."
    refuse_changing(requests.design, "the ranking of the rows", advice)
    frame: Any = _frame(requests, rows := read(requests))
    sign = -1 if getattr(requests.labelled.model, "metric", None) == "time" else 1
    own = slice(k * len(frame.kept), (k + 1) * len(frame.kept))
    return Request(_ranking(sign, own), requests.cases(rows), frame)


def _ranking(sign: int, own: slice) -> Quantity:
    def linearise(eta: Predictor) -> Linearised:
        ranking = finite_ranking(eta.finite.value, eta.cases.X, eta.model.fit.directions)
        return Linearised(sign * ranking[own])

    return Quantity(linearise)
