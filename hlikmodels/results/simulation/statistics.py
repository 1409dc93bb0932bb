"""Any function of a fit, as a statistic to bootstrap: whole fits of samples, and their values."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arrays import dense_rank, parents
from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.spec import Spec
from hlikmodels.exceptions import HlikWarning
from hlikmodels.formula import Design
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.values import label
from hlikmodels.inference.resampling import Sample, converged
from hlikmodels.results.blueprint import Blueprint, columns_in
from hlikmodels.results.labelled import LabelledFit
from hlikmodels.saving.fits import estimation

Statistic = Callable[[Any], Any]
WholeFits = Callable[[Sample], Any]  # the results of a sample, as `fit` would return them

_LABELLING = ("factor", "as.factor", "C", "interaction")
_DRAWN = "simulated {}"  # the name of a column of a drawn outcome


def values_of(found: Any) -> pd.Series:
    """Lay out what a statistic returned as labelled numbers."""
    if hasattr(type(found), "params"):  # `Estimates`, or a fit
        found = found.params
    try:
        if isinstance(found, pd.DataFrame):
            found = found.select_dtypes(["number", "bool"]).stack(
                list(range(found.columns.nlevels)), future_stack=True
            )
        if isinstance(found, pd.Series | Mapping):
            values = pd.Series(found).astype(float)
        else:
            array = np.asarray(found).astype(float, casting="same_kind")
            axes = (
                pd.MultiIndex.from_product(list(map(range, array.shape)))
                if array.ndim > 1
                else None
            )
            values = pd.Series(array.ravel(), axes if array.ndim else ["statistic"])
    except (TypeError, ValueError):
        values = pd.Series()
    if values.empty:
        raise ValueError(
            "statistic= must return numbers: one, or an array, dict, Series, DataFrame or "
            f"Estimates of them. It returned a {type(found).__name__}."
        )
    return values.rename(None)


def replicate(statistic: Statistic, fits: WholeFits, labels: pd.Index, sample: Sample) -> Floats:
    """Return the statistic of a sample, under the `labels` that it has with the data."""
    with warnings.catch_warnings(action="ignore", category=HlikWarning):
        values = values_of(statistic(fits(sample)))
    if values.index.equals(labels):
        return values.to_numpy()
    if not (labels.is_unique and values.index.is_unique) or _is_numbered(labels):
        raise ValueError("The statistic has other rows than it has with the data.")
    return values.reindex(labels).to_numpy()


def _is_numbered(labels: pd.Index) -> bool:
    """Whether rows are known only by their places, which say nothing once their number changes."""
    first = labels.get_level_values(0).unique()
    return first.name is None and first.equals(pd.RangeIndex(len(first)))


def regression_fits(
    labelled: LabelledFit, refit: Callable[[Spec], Fit], clusters: Ints | None
) -> WholeFits:
    """Build each sample's model from its own rows, so that all it answers is about those."""
    model = labelled.model
    plan, arguments = Blueprint.of(model), estimation(labelled)
    inference, written = labelled.inference.choice, model.response.columns
    outcomes = _Outcomes.of(model.design)
    identifiers = set() if clusters is None else _identifiers(labelled, clusters)

    def results(sample: Sample) -> Any:
        if sample.rows is None:
            drawn = outcomes.into(plan, written(sample.outcome))
        else:
            drawn = plan.take(sample.rows)
            if sample.copies is not None:
                drawn = drawn.assign(
                    {x: _told_apart(drawn.data[x], sample.copies) for x in identifiers}
                )
            if sample.factors is not None:
                drawn = replace(drawn, weights=np.rint(sample.factors * drawn.weights))
        own = drawn.build()
        return own.label(converged(refit(own.spec(**arguments))), inference)

    return results


@dataclass(frozen=True)
class _Outcomes:
    """What a drawn outcome shares with that of the data."""

    weights: Floats | None
    trials: Floats | None = None
    start: Floats | None = None
    states: pd.Index | None = None
    from_left: bool = False

    @classmethod
    def of(cls, design: Design) -> "_Outcomes":
        if not (design.left and design.left.node.calls("Surv")):
            return cls(design.weights, design.values.trials)
        ends, reader = design.survival, design.reader
        start = ends.start if reader.type == "counting" else None
        return cls(design.weights, None, start, reader.states, bool(np.isinf(ends.stop).any()))

    def into(self, plan: Blueprint, drawn: dict[str, np.ndarray]) -> Blueprint:
        """Give it columns of its own, since the formula may compute the outcome, or reuse it."""
        if "time" in drawn:
            form = "Surv({}, type='left')" if self.from_left else "Surv({})"
            drawn = ({} if self.start is None else {"start": self.start}) | drawn
            if self.states is not None:
                drawn["status"] = self.states.to_numpy()[drawn["status"]]
        elif self.trials is None:
            form, drawn = "{}", {"outcome": drawn[""]}
        else:
            form, drawn = "cbind({})", {"successes": drawn[""], "failures": self.trials - drawn[""]}
        columns = {_DRAWN.format(name): values for name, values in drawn.items()}
        outcome = form.format(", ".join(f"`{name}`" for name in columns))
        return replace(plan.with_outcome(outcome, columns), weights=self.weights)


def _identifiers(labelled: LabelledFit, clusters: Ints) -> set[str]:
    """Choose the columns by which a cluster that is drawn twice becomes two clusters.

    Each then has its own random effects, and its own baselines if strata lie within clusters.
    """
    design: Design = labelled.model.design
    right, strata = design.right, design.strata
    groupings = [right.cluster_nodes, *(plan.group for plan in right.plans)]
    if (courses := getattr(design.left, "courses", None)) is not None:
        groupings.append((courses.subject,))
    others = [each.node for each in right.coding.variables.values()] + [*right.offsets]
    others += [node for plan in right.plans for node in plan.variables if node not in plan.group]
    others += [node for part in design.predictors.values() for node in part.right.covariates]
    if right.repeated is not None:
        groupings.append(right.repeated.subject)
        others += [*right.repeated.times, *right.repeated.arm]
    has_baselines = labelled.model.response.shift_invariant
    if strata and has_baselines and parents(strata.codes, clusters) is not None:
        groupings.append(right.strata_nodes)
    else:
        others += right.strata_nodes
    chosen, held = set(), columns_in(others)
    for nodes in filter(None, groupings):
        if not (
            free := columns_in(filter(_only_labels, nodes)) & design.source.columns.keys() - held
        ):
            raise ValueError(
                f"To tell the copies of a cluster apart, statistic= needs "
                f"{':'.join(node.text for node in nodes)} as a column that no other term uses. Add "
                "one to the data, and group by that."
            )
        chosen |= free
    return chosen


def _only_labels(node: Node) -> bool:
    return all(piece.kind == "name" or piece.calls(*_LABELLING) for piece in node.walk())


def _told_apart(column: pd.Series, copies: Ints) -> pd.Categorical:
    """Keep the label of each level's first copy, and number the others."""
    codes, levels = column.factorize()
    pairs, codes = dense_rank(codes * len(copies) + copies)
    level = pairs // len(copies)
    numbers = np.arange(len(level)) - np.searchsorted(level, level)
    named = zip(map(label, levels[level].tolist()), numbers.tolist(), strict=True)
    return pd.Categorical.from_codes(codes, [f"{x} (copy {k + 1})" if k else x for x, k in named])
