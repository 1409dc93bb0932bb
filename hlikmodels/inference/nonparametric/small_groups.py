"""Comparisons of curves that hold their level with few subjects, few clusters or few events."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from hlikmodels._typing import Floats
from hlikmodels.inference.estimates.joint import JointEstimates
from hlikmodels.inference.estimates.scales import Function
from hlikmodels.inference.nonparametric.landmarks import Measured
from hlikmodels.inference.small_sample.base import is_liberal
from hlikmodels.responses.timeline import ratio

FEW_EVENTS = 5  # or survivors; with fewer, the usual variance is too often near 0
_TOLERATED_SIZE = 0.06  # of a 5% test; it is reached at about 25 subjects in each of two groups


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupEstimates(JointEstimates):
    """Functions, with these `slopes`, of some groups' own estimates.

    Each of those has one of the `variances`, which comes from so many independent `units`, of which
    so many are `spare` for estimating it. Where these are few, the errors are Welch's.
    """

    slopes: Floats
    variances: Floats
    units: Floats
    spare: Floats

    def combine(self, weights: csr_array) -> Self:
        return self._like(super().combine(weights))

    def apply(self, function: Function, slope: Function) -> Self:
        return self._like(super().apply(function, slope))

    def _like(self, other: JointEstimates) -> Self:
        return replace(self, **{each.name: getattr(other, each.name) for each in fields(other)})

    @np.errstate(all="ignore")
    def _own_errors(self) -> tuple[Floats, Floats]:
        errors, plain_df = self.alone().errors
        parts, has_spare = self.slopes**2 * self.variances, self.spare > 1e-6
        spare = np.where(has_spare, self.spare, np.inf)
        wider = parts * np.where(np.isinf(spare), 1, self.units / spare)
        inflation = wider.sum(axis=1) / parts.sum(axis=1)
        df = np.minimum(wider.sum(axis=1) ** 2 / (wider**2 @ (1 / spare)), self.most_df)
        few = is_liberal(1, inflation, df, tolerated=_TOLERATED_SIZE) & (errors > 0)
        lost = self.slopes[:, ~has_spare].any(axis=1) & ~np.isnan(errors)
        errors, df = np.where(few, errors * np.sqrt(inflation), errors), np.where(few, df, plain_df)
        return np.where(lost, np.inf, errors), np.where(lost, 0, df)

    @property
    def remarks(self) -> tuple[str, ...]:
        df = self.errors[1]
        said = {
            f"Where a group has fewer than {FEW_EVENTS} events, or for a probability as few "
            "survivors, errors, intervals and p-values are those after adding to it an early event "
            "and a survivor (half of each, for a mean), as Agresti and Caffo do.": self.penalised,
            "Errors with finite df allow for few subjects or clusters, by Welch's t.": (
                np.isfinite(df) & (df > 0)
            ).any(),
            "A group of one cluster has no error, and so no test.": (df == 0).any(),
        }
        return tuple(filter(said.get, said))


def with_allowances(found: Measured, plain: JointEstimates) -> GroupEstimates:
    """Allow for small groups in `plain`, which holds what was `found`, or its complement."""

    def flat(values: Floats) -> Floats:
        return np.broadcast_to(values, found.values.shape).ravel()

    values, variances = plain.values, (plain.root**2).sum(axis=1)
    ranges, (clusters, total) = flat(found.ranges), found.clusters
    if found.areas:
        sizes, events, added = flat(found.subjects), flat(found.events), 0.5
    else:  # the size of the uncensored sample that would be as precise
        sizes = np.where(
            variances > 0, ratio(values * (1 - values), variances), flat(found.followed)
        )
        events, added = sizes * np.minimum(values, 1 - values), 1.0
    sparse = events < FEW_EVENTS - 1e-6
    sizes = np.nan_to_num(sizes)
    # Each stratum's mean takes up a subject. What is added to a sparse group allows for its size.
    rows, strata = np.where(sparse, np.inf, sizes), flat(np.bincount(found.groups))
    units = np.minimum(rows, flat(clusters))
    spare = np.minimum(np.maximum(rows - strata, 1), flat(clusters) - 1)
    own = GroupEstimates(
        values,
        plain.root,
        slopes=np.eye(len(values)),
        most_df=total - 1,
        variances=variances,
        units=units,
        spare=spare,
    )
    return (
        replace(own, penalised=_padded(own, sizes, ranges, added * sparse)) if sparse.any() else own
    )


def _padded(own: GroupEstimates, sizes: Floats, ranges: Floats, added: Floats) -> GroupEstimates:
    """Add to each mean of so many subjects some more at each end of its range."""
    total = sizes + 2 * added
    values = np.where(added > 0, ratio(sizes * own.values + added * ranges, total), own.values)
    squares = sizes * (own.values - values) ** 2 + added * (values**2 + (ranges - values) ** 2)
    more = np.diag(np.nan_to_num(ratio(np.sqrt(squares), total)))[:, added > 0]
    root = np.hstack([np.where(added > 0, ratio(sizes, total), 1)[:, None] * own.root, more])
    return replace(own, values=values, root=root, variances=(root**2).sum(axis=1))
