"""The parameters of a joint model, and the likelihood of its own subjects or of new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from hlikmodels._typing import Floats, Ints
from hlikmodels.engine.conditioning import column_coordinates
from hlikmodels.engine.joint.fit import JointSpec
from hlikmodels.engine.joint.parts import Factor, Linear, Link, Part, Tied
from hlikmodels.formula import Term
from hlikmodels.models.joint.associations import Association
from hlikmodels.models.joint.members import Member, Places, Report, Sample
from hlikmodels.results.effects.layout import Layout


class Assembly:
    """Lays out the coefficients with the associations, then further parameters, and then Λ.

    Attributes
    ----------
    names, terms
        Of the coefficients.
    further_names, covariance_names, effect_names : list of str
    associated : list of int
        The places of the associations.
    """

    def __init__(
        self,
        members: Mapping[str, Member],
        depends: Mapping[str, Sequence[Association]],
        groups: Sequence[Sequence[tuple[Member, int]]],
    ) -> None:
        self.members, self.depends = members, depends
        self._start: list[float] = []
        self._bases: list[Floats] = []
        effects = [each for group in groups for each in group]
        self.effect_names = [(x.name, x.effect_names[k]) for x, k in effects]
        self.places = {
            x.name: Places(np.flatnonzero([y is x for y, _ in effects]), len(effects))
            for x in members.values()
        }
        self._add_coefficients()
        self._add_further()
        self._add_factor(groups)

    def _add(self, start: Floats, basis: Floats | None = None) -> Ints:
        self._start += list(start)
        self._bases.append(np.eye(len(start)) if basis is None else basis)
        return np.arange(len(self._start) - len(start), len(self._start))

    def _add_coefficients(self) -> None:
        names, self.terms, self.associated = list[tuple[str, str]](), list[Term](), list[int]()
        self._links: dict[str, list[Ints]] = {name: [] for name in self.members}
        for name, member in self.members.items():
            design, fit, p = member.design, member.alone, len(member.design.names)
            added = [each.name for each in self.depends[name]]
            own = [Term(x, range(j, j + 1), frozenset([x]), {}) for j, x in enumerate(added, p)]
            for k, suffix in enumerate(member.outcomes):
                span, first = slice(k * p, (k + 1) * p), len(names)
                basis = _conditioned(design.X, fit.aliased[span])
                self.places[name].coefficients.append(self._add(fit.coefficients[span], basis))
                self._links[name].append(self._add(np.zeros(len(added))))
                self.associated += self._links[name][-1].tolist()
                names += [(name, x + suffix) for x in (*design.names, *added)]
                self.terms += [_moved(x, first, f"{suffix}@{name}") for x in (*design.terms, *own)]
        self.names = pd.MultiIndex.from_arrays(
            [[x[k] for x in names] for k in range(2)], names=["model", "coefficient"]
        )

    def _add_further(self) -> None:
        self.further_names, self.jumps = list[str](), list[int]()
        self._reports: list[tuple[Ints, Report]] = []
        self._curved: list[int] = []
        for name, member in self.members.items():
            for block in member.further():
                places, own = self._add(block.start), self.places[name]
                own.further = np.append(own.further, places)
                self.further_names += [f"{each}@{name}" for each in block.names]
                self._reports += [(places, block.report)] if block.report else []
                self._curved += places[len(places) - block.curved :].tolist()
                self.jumps += places.tolist() * block.uncounted

    def _add_factor(self, groups: Sequence[Sequence[tuple[Member, int]]]) -> None:
        size = len(self.effect_names)
        covariance = np.zeros((size, size))
        for name, own in self.places.items():
            if len(own.effects):
                covariance[np.ix_(own.effects, own.effects)] = self.members[name].first_covariance()
        group = np.repeat(np.arange(len(groups)), [len(each) for each in groups])
        below = np.nonzero(np.tril(group[:, None] == group, -1))
        rows, columns = (np.append(np.arange(size), each) for each in below)
        places = self._add(np.linalg.cholesky(covariance)[rows, columns])
        self.factor = Factor(size, rows, columns, places)
        for own in self.places.values():
            own.variances = places[own.effects]
        labels = [f"{'1' if x == 'Intercept' else x}@{name}" for name, x in self.effect_names]
        layout = Layout(groups[0][0][0].id, pd.Index([]), tuple(labels))
        self.covariance_names = [
            layout.label("var", (i,)) if i == j else layout.label("cov", (j, i))
            for i, j in zip(rows.tolist(), columns.tolist(), strict=True)
        ]

    def tied(self, samples: Mapping[str, Sample], count: int) -> Tied:
        """Return the likelihood of the `samples` of some members, which have `count` subjects."""
        parts: list[Part] = []
        for name, sample in samples.items():
            links = [partial(self._linked, samples, name, own) for own in self._links[name]]
            timed = any(each.is_timed for each in self.depends[name])
            if len(sample.design.kept):
                parts += self.members[name].parts(sample, self.places[name], links, timed)
        return Tied(tuple(parts), self.factor, count)

    def _linked(
        self,
        samples: Mapping[str, Sample],
        name: str,
        places: Ints,
        subjects: Ints,
        times: Floats | None,
    ) -> tuple[Link, ...]:
        found = []
        for place, (source, kind, effect) in zip(places.tolist(), self.depends[name], strict=True):
            own, n = self.places[source.name], len(subjects)
            if kind == "effects":
                Z = np.tile(np.eye(own.size)[own.effects[effect]], (n, 1))
                quantity = Linear(np.empty(0, int), np.empty((n, 0)), np.zeros(n), Z)
            else:
                trajectory = source.value if kind == "value" else source.slope
                quantity = trajectory(samples[source.name], own, subjects, times)  # type: ignore[arg-type]
            if kind == "slope" and not np.abs(quantity.Z).max() > 0:
                raise ValueError(
                    f"The slope of {source.name!r} has no random part, so its association is not "
                    f"identified. Add a random slope, as in ({source.time}|{source.id})."
                )
            found.append(Link(place, quantity))
        return tuple(found)

    def spec(self, count: int) -> JointSpec:
        """Return all that the engine needs to fit the members' own data."""
        sizes = len(self.names), len(self.further_names), len(self.covariance_names)
        ends, kinds = [0, *accumulate(sizes)], ("coefficients", "further", "covariance")
        blocks = {x: slice(*ends[k : k + 2]) for k, x in enumerate(kinds) if sizes[k] or not k}
        return JointSpec(
            tied=self.tied({name: x.sample for name, x in self.members.items()}, count),
            start=np.array(self._start),
            free=block_diag(*self._bases),
            blocks=blocks,
            reports=tuple(self._reports),
            curved=np.isin(np.arange(ends[-1]), [*self._curved, *self.factor.places]),
            uncounted=len(self.jumps),
            constant=sum(each.constant for each in self.members.values()),
        )


def _conditioned(X: Floats, aliased: np.ndarray) -> Floats:
    """Span the coefficients that are not `aliased`, so that X's columns become orthogonal."""
    if not (kept := np.eye(len(aliased))[:, ~aliased]).size:
        return kept
    return kept @ column_coordinates(X[:, ~aliased]).to_user


def _moved(term: Term, by: int, suffix: str) -> Term:
    columns = range(term.columns.start + by, term.columns.stop + by)
    factors = frozenset(each + suffix for each in term.factors)
    return replace(term, name=term.name + suffix, columns=columns, factors=factors, levels={})
