"""Results of multi-state models."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._typing import Axes
from hlikmodels.inference.survival.concordance import concordance
from hlikmodels.inference.survival.diagnostics import finite_ranking
from hlikmodels.results.curve_frames import numbers
from hlikmodels.results.prediction.plotting import CurveLabels
from hlikmodels.results.prediction.states import StateOptions
from hlikmodels.results.stacked import StackedFrailtyResults, StackedResults
from hlikmodels.saving.kept import kept


class MultiStateResults(StackedResults):
    """A fitted Cox model for each transition.

    Coefficients are indexed by (transition, name), and written ``age@ill -> dead`` in hypotheses.
    `predict` and martingale residuals have a column for each transition, and `concordance` a row.
    `standardize` gives the probability of each state at `times`, or the mean time in it up to a
    `horizon`.
    """

    @kept
    def transition_table(self) -> pd.DataFrame:
        """Count the transitions from each state (a row) to each (a column), unweighted.

        The last column, "censored", counts those whose rows end while they are in the state.
        """
        self._labelled.require_rows()
        courses, graph = self.model.design.outcome, self.model.routes.graph
        counts = np.zeros((graph.size, graph.size + 1), int)
        counts[graph.sources, graph.targets] = np.bincount(courses.status)[1:]
        counts[:, -1] = np.bincount(courses.sources[courses.is_lost], minlength=graph.size)
        states = pd.Index(self.model.states, name="from")
        table = pd.DataFrame(counts, states, pd.Index([*states, "censored"], name="to"))
        entered = np.isin(np.arange(graph.size), graph.targets)
        return table.iloc[counts.any(axis=1), np.append(entered, True)]

    def state_probabilities(
        self,
        newdata: Any = None,
        times: Any = None,
        *,
        start_state: Any = None,
        start_time: float | None = None,
        elapsed: float | None = None,
        alpha: float = 0.05,
        conf_type: str = "logit",
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the probability of being in each state, for each row of `newdata`.

        Parameters
        ----------
        newdata : DataFrame, optional
            Covariates, held fixed over time, and strata. By default, the reference row of
            `predict` in each stratum.
        times : float or sequence of float, optional
            By default the times of the transitions, or 2,000 evenly spread among them. With
            ``clock="entry"``, 200 equal steps.
        start_state : optional
            Where subjects start. By default where all those of the data do. If they differ, the
            states have the shares that are seen in the stratum at the start.
        start_time : float, optional
            When they start. As in R, a transition at exactly that time still counts.
        elapsed : float, optional
            With ``clock="entry"``, how long they have then been in that state. By default 0; but
            for a state that no transition leads to, the time since the origin.
        conf_type : {"logit", "log-log", "log", "plain"}
            The scale on which the limits are symmetric; "log-log" is log(−log(1 − p)).
        alpha, extend, random
            As for `CoxResults.survival_function`.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in `newdata`), ``stratum`` (if there are any), ``state, time,
            probability, se, lower, upper``. An incomplete row gives NaN. Without covariates this is
            Aalen and Johansen's estimate, with the errors of the infinitesimal jackknife.
        """
        start: Any = {"start_state": start_state, "start_time": start_time, "elapsed": elapsed}
        asked = StateOptions(newdata, times, random, conf_type, extend, alpha=alpha, **start)
        return self._predictions.curves(lambda requests: requests.occupancy(asked), alpha)

    def time_in_state(
        self,
        newdata: Any = None,
        horizon: Any = None,
        *,
        start_state: Any = None,
        start_time: float | None = None,
        elapsed: float | None = None,
        alpha: float = 0.05,
        extend: bool = False,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return the mean time that is spent in each state, from the start up to a `horizon`.

        Parameters
        ----------
        horizon : float or sequence of float
        newdata, start_state, start_time, elapsed, alpha, extend, random
            As for `state_probabilities`.

        Returns
        -------
        DataFrame
            Columns ``row``, ``stratum`` (if there are any), ``state, horizon, mean, se, lower,
            upper``. The limits are symmetric in the logit of the state's share of the time.
        """
        start: Any = {"start_state": start_state, "start_time": start_time, "elapsed": elapsed}
        asked = StateOptions(
            newdata, horizon, random, "logit", extend, alpha=alpha, integrated=True, **start
        )
        return self._predictions.curves(lambda requests: requests.occupancy(asked), alpha)

    def plot_states(
        self,
        newdata: Any = None,
        *,
        start_state: Any = None,
        start_time: float | None = None,
        elapsed: float | None = None,
        labels: CurveLabels = None,
        random: bool = True,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw `state_probabilities` stacked one on another, and return the matplotlib axes.

        Several rows or strata get a panel each in a new figure, and the first is returned.

        Parameters
        ----------
        newdata, start_state, start_time, elapsed, random
            As for `state_probabilities`.
        labels : sequence of str or dict, optional
            A title for each panel, or labels of variables and states as for `hm.table`.
        ax : matplotlib axes, optional
            For a single panel.
        """
        start: Any = {"start_state": start_state, "start_time": start_time, "elapsed": elapsed}
        asked = StateOptions(newdata, None, random, "plain", **start)
        return self._predictions.plot_states(asked, labels, ax)

    def concordance(
        self,
        newdata: Any = None,
        *,
        weights: str = "harrell",
        horizon: Any = None,
        random: bool = True,
    ) -> pd.DataFrame:
        """Return Harrell's C index of each transition, among the fit's rows that are at risk of it.

        The arguments and columns are those of `CoxResults.concordance`, but there can be no
        `newdata`. The units of the standard error are the subjects, or any ``cluster()``.
        """
        if newdata is not None or choice("weights", weights, ("harrell", "uno")) == "uno":
            raise ValueError("A multi-state model has only Harrell's C, in the data of the fit.")
        if len(until := np.full(1, np.inf) if horizon is None else numbers(horizon, "horizon")) > 1:
            raise ValueError("horizon is one time.")
        requests, model, found = self._predictions.requests, self.model, []
        cases, ends = requests.cases(self._labelled.rows(random=random)), model.stacked.survival
        eta = requests.model.at(cases).finite.value
        units = model.stacking.spread((model.design.cluster or model.design.outcome.subjects).codes)
        score = finite_ranking(eta, cases.X, self._labelled.fit.directions)
        rows = score, ends.stop, ends.status, ends.start, cases.strata, model.stacked.weights, units
        for span in model.stacking.stack.spans:
            own: Any = (None if each is None else each[span] for each in rows)
            found.append(asdict(concordance(*own, horizon=until[0])))
        return pd.DataFrame(found, model.stacking.labels, dtype=float)


class MultiStateFrailtyResults(MultiStateResults, StackedFrailtyResults):
    """A fitted multi-state model with random effects."""
