"""Rows that follow an event: recurrent events, or multi-state data, which are refused."""

import numpy as np

from hlikmodels._typing import Ints
from hlikmodels.inference.nonparametric.histories import Histories, restarts_at_events
from hlikmodels.inference.nonparametric.sample import SurvivalSample
from hlikmodels.reporting.formatting import count


def goes_on_after_events(
    sample: SurvivalSample, block: Ints, histories: Histories | None, may_recur: bool
) -> bool:
    """Whether events recur within a block; raise if rows follow events that do not, or may not."""
    if histories is None:
        if not restarts_at_events(sample, block):
            return False
        recurs = True
        found = "Rows start where others end in an event"
        otherwise = " If each row is a subject of its own, say so with cluster(id)."
    else:
        if not histories.after_event.any():
            return False
        recurs = bool(np.any(sample.status[histories.after_event]))
        rows = count(histories.after_event.sum(), "row")
        found = f"Follow-up goes on after a subject's event in {rows}"
        otherwise = ""
    if recurs and may_recur:
        return True
    raise ValueError(
        f"{found}, so these are multi-state data, in which the risks depend on the state that a "
        "subject is in. For the first event, drop the rows after it. For the risks from each "
        f"state, add strata() of that state. For one kind of event, use CoxPH.{otherwise}"
    )
