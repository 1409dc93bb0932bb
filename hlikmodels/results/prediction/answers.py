"""The calls that predict, written once for one fit, a posterior, imputations and a penalty."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from hlikmodels._arguments import check_level, choice
from hlikmodels.inference.pooled import PooledInference
from hlikmodels.inference.quantities import limits
from hlikmodels.inference.quantities.limits import Columns
from hlikmodels.reporting.curve_plots import check_count, plot_curves
from hlikmodels.results.curve_frames import MOST_ROWS, LongFrame
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.results.prediction.requests import Request, Requests, requests_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEAST_CONDITIONALS = 25  # fits at given variances, over which a posterior's predictions are mixed
MOST_POINTS = MOST_ROWS // LEAST_CONDITIONALS
WHY_NO_TESTS = (
    "A penalised fit has no standard errors, intervals or p-values. The penalty biases the "
    "estimates towards 0, and any selection used these same data, so the usual formulas would "
    "overstate the evidence. So would a refit of the selected terms; test them on new data."
)

Ask = Callable[[Requests], Request[Any]]
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def borrowed(
    method: Callable[Concatenate[Any, Arguments], Answer],
) -> Callable[Concatenate[Any, Arguments], Answer]:
    """Let other results have a `method`, with its signature and help, over their own state."""
    return method


class Predictions:
    """The predictions of one fit. The arguments are those of the documented calls."""

    _has_errors = True

    def __init__(self, labelled: LabelledFit) -> None:
        self.labelled = labelled

    @cached_property
    def requests(self) -> Requests:
        return requests_of(self.labelled)

    def predict(
        self,
        newdata: Any = None,
        kind: str | None = None,
        se: bool = False,
        interval: str | None = None,
        alpha: float = 0.05,
        random: bool = True,
        reference: str | None = None,
        *,
        insist: bool = True,
    ) -> Any:
        """Unless the caller is to `insist` on errors, a fit without its rows may leave them out."""
        kinds = self.requests.kinds
        wanted = choice("kind", kinds[0] if kind is None else kind, kinds)
        interval = choice("interval", interval, (None, "confidence", "prediction"))

        if (se or interval) and not self._has_errors:
            raise ValueError(WHY_NO_TESTS)

        def ask(requests: Requests) -> Request[Any]:
            if reference is not None:
                request = requests.relative(newdata, wanted, random, reference)
            elif interval != "prediction":
                request = requests.predict(newdata, wanted, random)
            return (
                requests.new_observation(newdata, random) if interval == "prediction" else request
            )

        return self._answer(ask, alpha, errors=bool(se or interval) if insist else None)

    def survival_function(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        alpha: float = 0.05,
        conf_type: str | None = None,
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        return self._answer(lambda r: r.survival(newdata, times, random, conf_type, extend), alpha)

    def cumulative_incidence(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        cause: Any = None,
        alpha: float = 0.05,
        conf_type: str = "log-log",
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        arguments = newdata, times, random, conf_type, extend, cause
        return self._answer(lambda requests: requests.incidence(*arguments), alpha)

    def quantiles(
        self,
        newdata: Any = None,
        q: Any = (0.25, 0.5, 0.75),
        *,
        alpha: float = 0.05,
        random: bool = True,
    ) -> pd.DataFrame:
        return self._answer(lambda requests: requests.quantiles(newdata, q, random), alpha)

    def baseline_hazard(self, times: Any = None, *, centred: bool = True) -> pd.DataFrame:
        return self._answer(lambda r: r.baseline_hazard(times, centred), 0.05, errors=False)

    def plot_survival(
        self,
        newdata: Any,
        labels: Sequence[str] | None,
        alpha: float,
        random: bool,
        at_risk: bool = False,
        **options: Any,
    ) -> "Axes":
        newdata, grid = self.requests.to_draw(newdata, random)

        def ask(requests: Requests) -> Request[LongFrame]:
            return requests.survival(newdata, grid, random, None, False)

        if at_risk:
            counts = partial(self.requests.numbers_at_risk, ask(self.requests))
            options |= {"at_risk": counts, "at_risk_by": ["stratum"]}
        return self._plot(ask, labels, alpha, ylabel=self.requests.survival_label, **options)

    def plot_incidence(
        self,
        newdata: Any,
        cause: Any,
        labels: Sequence[str] | None,
        alpha: float,
        random: bool,
        **options: Any,
    ) -> "Axes":
        def ask(requests: Requests) -> Request[LongFrame]:
            return requests.incidence(newdata, None, random, "log-log", False, cause)

        return self._plot(ask, labels, alpha, ylabel="Cumulative incidence", **options)

    def _plot(self, ask: Ask, labels: Sequence[str] | None, alpha: float, **options: Any) -> "Axes":
        """Draw curves, with rows and strata told apart by colour and causes by dashes."""
        layout = ask(self.requests).frame
        rows = layout.labels.drop(columns="cause", errors="ignore")
        first = ~rows.index.duplicated()
        check_count(count := first.sum())
        if labels is not None and len(labels) != count:
            raise ValueError(f"There are {count} curves, but {len(labels)} labels.")
        names = rows[first] if labels is None else pd.DataFrame({"curve": map(str, labels)})
        if names.duplicated().any():
            raise ValueError("Two curves have the same name. Give distinct labels=.")
        frame, by = self._answer(ask, alpha), list(names)
        if labels is not None:
            frame["curve"] = names["curve"].array[np.cumsum(first) - 1][layout.curve]
        if (frame := frame.dropna(subset=layout.name)).empty:
            raise ValueError("newdata has no complete row to draw.")
        if "cause" in frame:
            options["dashed_by"] = "cause" if by and frame["cause"].nunique() > 1 else None
            by = by or ["cause"]
        return plot_curves(frame, layout.name, by=by, **options)

    def _answer(self, ask: Ask, alpha: float, errors: bool | None = None) -> Any:
        """Label what is asked for: with `errors`, without, or by default with any there are."""
        check_level(alpha)
        request = ask(self.requests)
        with np.errstate(all="ignore"):
            if errors is None and self._has_errors and not self.requests.design.has_rows:
                with suppress(ValueError):  # which says that these errors need the rows
                    return request.frame.label(self._columns(request, ask, alpha, True))
                errors = False
            wanted = self._has_errors if errors is None else errors
            return request.frame.label(self._columns(request, ask, alpha, wanted))

    def _columns(self, request: Request[Any], ask: Ask, alpha: float, errors: bool) -> Columns:
        found = request.evaluate(self.requests.model, errors)
        return limits.plugged_in(found, self.labelled.inference, alpha)


class PenalisedPredictions(Predictions):
    """Estimates alone."""

    _has_errors = False


class PosteriorPredictions(Predictions):
    """A mixture over weighted `conditionals`: fits at given variances, for so many outputs."""

    def __init__(
        self,
        labelled: LabelledFit,
        conditionals: Callable[[int], Iterable[tuple[float, LabelledFit]]],
    ) -> None:
        super().__init__(labelled)
        self._conditionals = conditionals

    def _columns(self, request: Request[Any], ask: Ask, alpha: float, errors: bool) -> Columns:
        size = request.frame.size
        if size > MOST_POINTS and size > len(request.cases.X):
            raise ValueError(
                f"These curves have {size:,} points; the limit for a posterior is "
                f"{MOST_POINTS:,}. Ask for fewer curves, or fewer times."
            )
        fits = self._conditionals(size)
        parts = ((w, request.evaluate(requests_of(fit).model, errors)) for w, fit in fits)
        return limits.posterior(parts, alpha)


class PooledPredictions(Predictions):
    """Rubin's rules on the predictions of the `members`, each of which has its own design."""

    def __init__(self, members: Sequence[LabelledFit], inference: PooledInference) -> None:
        super().__init__(members[0])
        self._others, self._inference = list(map(Predictions, members[1:])), inference

    def _columns(self, request: Request[Any], ask: Ask, alpha: float, errors: bool) -> Columns:
        found = [request.evaluate(self.requests.model, errors)]
        for requests in (member.requests for member in self._others):
            other = ask(requests)
            if not all(map(np.array_equal, request.frame.points, other.frame.points)):
                raise ValueError(
                    "The fits differ in their rows or their times, so these predictions cannot be "
                    "pooled. Pass the same complete newdata, and for curves times=."
                )
            found.append(other.evaluate(requests.model, errors))
        return limits.pooled(found, self._inference, alpha)
