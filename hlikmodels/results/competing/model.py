"""Results of the Fine-Gray model, and of competing risks with imputed causes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats
from hlikmodels.inference.mixtures import ProbabilityScale
from hlikmodels.inference.rubin import Rubin
from hlikmodels.reporting import formatting as fmt
from hlikmodels.reporting import summary
from hlikmodels.reporting.document import Summary
from hlikmodels.results.competing.base import Causes
from hlikmodels.results.cox.base import concordance_of
from hlikmodels.results.cox.model import CoxResults, FrailtyResults
from hlikmodels.results.curve_frames import with_limits
from hlikmodels.results.pooling import PooledResults
from hlikmodels.results.simulation.replicas import Replica
from hlikmodels.results.simulation.survival import CompetingReplica


class FineGrayResults(CoxResults, Causes):
    """A fitted model of one cause's subdistribution hazard.

    Hazards and their ratios are the subdistribution's. `survival_function` is one minus the
    cumulative incidence, so it counts those who failed of another cause as survivors.
    """

    _title = "Fine-Gray subdistribution hazard model"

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
        """Return the probability of having failed from the cause, for each row of `newdata`.

        Arguments and columns are those of `CauseSpecificResults.cumulative_incidence`. The standard
        error takes the censoring weights of the baseline hazard as known.
        """
        self._positions(cause)
        frame = self._curves(newdata, times, alpha, conf_type, extend, random, "incidence")
        frame.insert(frame.columns.get_loc("time"), "cause", self.model.causes[0])
        return frame.drop(columns="cumulative_hazard")

    def _expected(self, newdata: Any, random: bool, se: bool) -> Any:
        raise ValueError(
            "A subdistribution hazard goes on after a competing failure, so it gives no expected "
            "count over a row's follow-up. Use cumulative_incidence()."
        )

    def tie_sensitivity(self, ties: Any = ("breslow", "efron")) -> pd.DataFrame:
        """Refit under Breslow's and Efron's methods, as `CoxResults.tie_sensitivity` does."""
        return super().tie_sensitivity(ties)

    @cached_property
    def _concordance(self) -> pd.Series:
        """Wolbers's: whoever failed of another cause outlives every event."""
        outcome = self._outcome
        competing = self.model.outcome.status * (outcome.status == 0) > 0
        stop = np.where(competing, outcome.stop.max() + 1, outcome.stop)
        return concordance_of(self.model.design, self._ranking, stop, outcome.status)

    def _build_surface(self) -> NoReturn:
        raise ValueError("Higher-order inference needs a likelihood; this one is weighted.")

    def _replica(self) -> Replica:
        return CompetingReplica(self)

    def _styles(self) -> dict[str, Callable[[Any, float], Summary]]:
        return {"standard": summary.standard}

    def _outcome_facts(self) -> list[tuple[str, str]]:
        rest = [fact for fact in super()._outcome_facts() if fact[0] != "Events"]
        return [("Cause modelled", str(self.model.causes[0])), *self._cause_facts(), *rest]

    def _remarks(self) -> list[str]:
        note = "HR is a subdistribution hazard ratio."
        if not self._fit.robust:
            note += " The likelihood is weighted for censoring, and its tests take that as known."
        return [*super()._remarks(), note]

    def _report_model(self) -> str:
        name = f"Fine-Gray model for the subdistribution hazard of cause {self.model.causes[0]}"
        return super()._report_model().replace("Cox proportional hazards model", name)

    def _report_data(self) -> str:
        competing = int(np.count_nonzero(self.model.outcome.status)) - self.n_events
        return f"{super()._report_data()} and {fmt.count(competing, 'competing failure')}"


class FineGrayFrailtyResults(FineGrayResults, FrailtyResults):
    """A fitted Fine-Gray model with random effects."""

    _title = "Fine-Gray subdistribution hazard model with frailties"


def _widening(frame: pd.DataFrame, alpha: float, conf_type: str) -> Floats:
    """Return how much few clusters, or the error of variances, widened the limits of a curve."""
    scale, errors = ProbabilityScale(conf_type, True), frame["se"].to_numpy()
    plain = with_limits(frame, alpha, conf_type)
    with np.errstate(all="ignore"):
        found, usual = (
            np.subtract(
                *(scale.transform(each[end].to_numpy(), errors)[0] for end in ("upper", "lower"))
            )
            for each in (frame, plain)
        )
        return np.nan_to_num(found / usual, nan=1.0, posinf=1e6)


class ImputedCauseResults(PooledResults, Causes):
    """Fits of competing risks, one for each imputation of the unknown causes, pooled."""

    def cumulative_incidence(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        alpha: float = 0.05,
        conf_type: str = "log-log",
        **options: Any,
    ) -> pd.DataFrame:
        """Pool the fits' ``cumulative_incidence`` by Rubin's rules, with the same arguments."""
        options |= {"alpha": alpha, "conf_type": conf_type}
        frames = [fit.cumulative_incidence(newdata, times, **options) for fit in self.fits]
        values, errors = (np.array([each[name] for each in frames]) for name in ("incidence", "se"))
        wider = errors * [_widening(each, alpha, conf_type) for each in frames]
        frame = frames[0].assign(
            incidence=values.mean(axis=0), se=Rubin(values, wider**2).total ** 0.5
        )
        return with_limits(frame, alpha, conf_type).assign(se=Rubin(values, errors**2).total ** 0.5)

    def _report_data(self) -> str:
        unknown = fmt.count(self.model.n_unknown, "failure")
        return f"{fmt.count(self.nobs, 'observation')}, with {unknown} of unknown cause"
