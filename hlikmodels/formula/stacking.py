"""A design that lists the rows at risk of each cause in turn, so that one Cox model holds all."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._stack import Stack, spans_of
from hlikmodels._typing import Floats, Ints
from hlikmodels.formula.blocks import Block
from hlikmodels.formula.copied_names import term_of
from hlikmodels.formula.design import Design
from hlikmodels.formula.rows import Grouping, RandomTerm, Rows, Survival, Term

MOST_ENTRIES = 500_000_000
LEVEL = "baseline"  # the coefficient that makes one baseline hazard a multiple of another


@dataclass(frozen=True, eq=False)
class StackedMatrix:
    """The model matrix of a `stack`, which is formed only if numpy asks for it.

    For hazard k, column j of X multiplies the coefficient ``places[k, j]``, or none if that is −1.
    The last column of `places` is for a constant.
    """

    X: Floats
    stack: Stack
    places: Ints

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), int(self.places.max(initial=-1)) + 1

    def __len__(self) -> int:
        return self.stack.spans[-1].stop

    def __matmul__(self, B: Floats) -> Floats:
        padded = np.concatenate([B, np.zeros((1, *B.shape[1:]))])
        each = zip(self.stack.members, padded[self.places], strict=True)
        return np.concatenate([(self.X @ own[:-1])[rows] + own[-1] for rows, own in each])

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        if (size := self.shape[0] * self.shape[1]) > MOST_ENTRIES:
            raise ValueError(
                f"Treating {len(self.places)} hazards jointly takes hazards² × rows × columns = "
                f"{size:,} numbers, and the limit is {MOST_ENTRIES:,}. Merge rare causes or "
                "states, or fit one cause at a time with cause=."
            )
        matrix = np.zeros(self.shape)
        for rows, span, own in zip(self.stack.members, self.stack.spans, self.places, strict=True):
            used = np.flatnonzero(own[:-1] >= 0)
            matrix[span, own[used]] = self.X[rows][:, used]
            matrix[span, own[-1:][own[-1:] >= 0]] = 1
        return matrix


@dataclass(frozen=True, kw_only=True)
class StackedDesign(Design):
    """Its X grows with the square of the number of causes, so it is made only if it is read."""

    stacking: "Stacking"

    @cached_property  # type: ignore[misc]
    def X(self) -> Floats:
        return np.asarray(self.stacking.matrix)

    def replay_with_outcome(self, data: Any, **parts: bool) -> tuple[Rows, Survival | None]:
        rows, read = super().replay_with_outcome(data, **parts)
        return self.stacking.rows(rows), self.stacking.outcome(read) if read else None


@dataclass(frozen=True, eq=False)
class Stacking:
    """Lists the rows of `design` for each of the `causes`, which a `noun` says what to call.

    Attributes
    ----------
    stack : Stack
        The rows of the design that are at risk of each. Every row of new data is taken to be.
    blocks : tuple of Block
        The coefficients.
    baselines : tuple of int
        Numbers the baseline hazard of each, from 0 and in order of first use.
    frailty_cov : str
        Whether they have "shared", "independent" or "unstructured" random effects.
    """

    design: Design
    causes: tuple[Any, ...]
    noun: str
    stack: Stack
    blocks: tuple[Block, ...]
    baselines: tuple[int, ...]
    frailty_cov: str

    def stacked(self) -> Design:
        """Return the design of the stack, which replays new data for each cause too."""
        design, stack = self.design, self.stack
        rows = self._rows(design, stack, design.X[:0])
        copied = {each.name: getattr(design, each.name) for each in fields(design)}
        stacked = replace(
            StackedDesign(**copied | vars(rows), stacking=self),
            outcome=self.outcome(design.outcome, stack),
            weights=self.spread(design.weights),
            cluster=design.cluster and _grouping(design.cluster, stack),
        )
        del vars(stacked)["X"]
        return stacked

    @property
    def is_separate(self) -> bool:
        """Whether the causes have no coefficient and no baseline hazard in common."""
        return len(self.blocks) == len(self.causes) == len(set(self.baselines))

    @cached_property
    def columns(self) -> list[list[int]]:
        """The columns of the design that each block has; the one after the last is a constant."""
        terms, p = self.design.terms, len(self.design.names)
        return [
            [p] if block.is_level else [j for k in block.terms for j in terms[k].columns]
            for block in self.blocks
        ]

    @cached_property
    def spans(self) -> list[slice]:
        """Where the coefficients of each block lie."""
        return spans_of([*map(len, self.columns)])

    @cached_property
    def places(self) -> Ints:
        """As in `StackedMatrix`."""
        found = np.full((len(self.causes), len(self.design.names) + 1), -1)
        for block, columns, span in zip(self.blocks, self.columns, self.spans, strict=True):
            found[np.ix_(np.array(block.causes), np.array(columns, int))] = np.arange(
                span.start, span.stop
            )
        return found

    @property
    def matrix(self) -> StackedMatrix:
        """That of the design's own rows."""
        return StackedMatrix(self.design.X, self.stack, self.places)

    def for_each(self, X: Floats) -> Floats:
        """Return the model matrix in which each cause has all the rows of X."""
        return np.asarray(StackedMatrix(X, Stack.full(len(X), len(self.causes)), self.places))

    @property
    def names(self) -> pd.MultiIndex:
        """The owner and the name of each coefficient."""
        owners, names = pd.Index([x.label for x in self.blocks]), [*self.design.names, LEVEL]
        codes, levels = owners.factorize()
        places, words = pd.Index(names, dtype=object).factorize()
        columns = [j for own in self.columns for j in own]
        pairs = codes.repeat([*map(len, self.columns)]), places[columns]
        return pd.MultiIndex([levels, words], pairs, names=[self.noun, "name"])

    @property
    def terms(self) -> list[Term]:
        """Each term of each block, named as in ``age@1``."""
        return [
            term_of(term, block.label, span.start)
            for block, span in zip(self.blocks, self.spans, strict=True)
            for term in self._terms(block)
        ]

    def _terms(self, block: Block) -> Iterator[Term]:
        """Yield those of a block, with columns that count from its first."""
        if block.is_level:
            yield Term(LEVEL, range(1), frozenset([LEVEL]), {})
        terms = [self.design.terms[k] for k in block.terms]
        for term, span in zip(terms, spans_of([len(x.columns) for x in terms]), strict=True):
            yield replace(term, columns=range(span.start, span.stop))

    def at_risk(self, block: Block) -> Ints:
        """Return the design's rows that are at risk of some cause of a block."""
        first, *others = (self.stack.members[k] for k in block.causes)
        return np.unique(np.concatenate([first, *others])) if others else first

    def design_of(self, block: Block) -> Design:
        """Return the terms of a block, in its rows, as a design by which to describe them."""
        design, rows = self.design, self.at_risk(block)
        columns = [j for k in block.terms for j in design.terms[k].columns]
        if len(rows) == len(design.kept) and len(columns) == len(design.names):
            return design
        right, terms = copy(design.right), tuple(self._terms(replace(block, is_level=False)))
        right.coding = coding = copy(right.coding)
        pairs = zip(block.terms, terms, strict=True)
        coding.placed = [coding.placed[k]._replace(columns=term.columns) for k, term in pairs]
        return replace(
            design,
            right=right,
            X=design.X[np.ix_(rows, np.array(columns, np.intp))],
            strata=design.strata and replace(design.strata, codes=design.strata.codes[rows]),
            terms=terms,
            names=tuple(design.names[j] for j in columns),
            conditions=tuple(design.conditions[j] for j in columns),
        )

    def designs_to_test(self) -> list[tuple[Design, slice]]:
        """Return the design and the coefficients of each block, for tests of type 3."""
        terms = self.design.terms
        for one, other in combinations(self.blocks, 2):
            ours, theirs = ([terms[k].factors for k in x.terms] for x in (one, other))
            nested = any(a < b or b < a for a in ours for b in theirs)
            if nested and set(one.causes) & set(other.causes):
                raise ValueError(
                    "Tests of type 3 need an interaction to be shared as its main effects are. "
                    "Use type=2."
                )
        designs = [self.design_of(block) for block in self.blocks]
        for k, block in enumerate(self.blocks):
            if block.is_level:  # whose term is tested as it stands
                designs[k] = replace(designs[k], terms=tuple(self._terms(block)))
        return list(zip(designs, self.spans, strict=True))

    def spread(self, values: Any) -> Any:
        """Give the stack's rows their `values`, if the design's rows have any."""
        return _taken(values, self.stack)

    def rows(self, rows: Rows) -> Rows:
        """List all these `rows` for each cause."""
        return self._rows(rows, Stack.full(len(rows.kept), len(self.causes)), self.for_each(rows.X))

    def _rows(self, rows: Rows, stack: Stack, X: Floats) -> Rows:
        random = tuple(each for term in rows.random for each in self._random(term, stack))
        offset, strata = _taken(rows.offset, stack), self._strata(rows, stack)
        return Rows(rows.index, rows.kept[stack.rows], X, offset, strata, random, timed=rows.timed)

    def outcome(self, outcome: Any, stack: Stack | None = None) -> Survival:
        """Give each cause its own events; by default it has all the rows."""
        stack = stack or Stack.full(len(outcome.stop), len(self.causes))
        codes = np.array([outcome.causes.index(cause) + 1 for cause in self.causes])
        status = (outcome.status[stack.rows] == codes[stack.owners]).astype(np.intp)
        start, stop = (_taken(x, stack) for x in (outcome.start, outcome.stop))
        return Survival(stop, status, outcome.coding, start)

    def stack_of(self, rows: Rows) -> Stack:
        """Tell the stacked `rows` of the design from those of new data."""
        if np.array_equal(rows.kept, self.design.kept[self.stack.rows]):
            return self.stack
        return Stack.full(len(rows.kept) // len(self.causes), len(self.causes))

    def by_row(self, rows: Rows, values: Floats, labels: Any) -> tuple[Ints, Floats, Any]:
        """Gather the `values` of stacked `rows`: return the data's rows, a table, and its labels.

        A cause has NaN for a row that is not at risk of it.
        """
        count, stack = len(self.causes), self.stack_of(rows)
        kept = self.design.kept if stack is self.stack else rows.kept[: stack.size]
        if isinstance(labels, pd.MultiIndex):  # a row's influence is the sum over its causes
            table = np.zeros((len(kept), len(labels)))
            for members, span in zip(stack.members, stack.spans, strict=True):
                table[members] += values[span]
            return kept, table, labels
        table, causes = np.full((len(kept), count, *values.shape[1:]), np.nan), self.labels
        table[stack.rows, stack.owners] = values
        if values.ndim == 1:
            return kept, table, causes
        labels = pd.MultiIndex.from_product([causes, labels])
        return kept, table.reshape(len(kept), len(labels)), labels

    @property
    def labels(self) -> pd.Index:
        return pd.Index(self.causes, name=self.noun)

    def _strata(self, rows: Rows, stack: Stack) -> Grouping | None:
        baseline = np.array(self.baselines)[stack.owners]
        firsts = [self.causes[self.baselines.index(k)] for k in range(max(self.baselines) + 1)]
        if self.design.strata is None:
            return Grouping(self.noun, baseline, pd.Index(firsts))
        if rows.strata is None:
            return None
        strata = _grouping(rows.strata, stack)
        codes = baseline * len(strata.levels) + strata.codes
        levels = pd.MultiIndex.from_product([firsts, strata.levels]).to_flat_index()
        return replace(strata, codes=codes, levels=levels)

    def _random(self, term: RandomTerm, stack: Stack) -> list[RandomTerm]:
        within = term.within and _grouping(term.within, stack)
        variance = term.variance and _repeated(term.variance, stack)
        copied = replace(term, group=_grouping(term.group, stack), within=within, variance=variance)
        if self.frailty_cov == "shared" or len(self.causes) == 1:
            return [replace(copied, values=term.values[stack.rows])]
        if term.law != "iid":
            raise ValueError(f"{term.name} needs frailty_cov='shared'.")
        count, width = len(self.causes), len(term.columns)
        own = np.arange(count * width).reshape(count, width)
        places = np.pad(own, [(0, 0), (0, 1)], constant_values=-1)
        values = np.asarray(StackedMatrix(term.values, stack, places))
        columns = tuple(
            f"{self.noun} {cause}" if name == "Intercept" else f"{name}@{cause}"
            for cause in self.causes
            for name in term.columns
        )
        if self.frailty_cov == "unstructured":
            return [replace(copied, columns=columns, values=values)]
        spans = spans_of([width] * count)
        return [replace(copied, columns=columns[s], values=values[:, s].copy()) for s in spans]


def _taken(values: Any, stack: Stack) -> Any:
    return None if values is None else values[stack.rows]


def _grouping(group: Grouping, stack: Stack) -> Grouping:
    labels = None if group.labels is None else group.labels.take(stack.rows)
    return replace(group, codes=group.codes[stack.rows], labels=labels)


def _repeated(rows: Rows, stack: Stack) -> Rows:
    """List the rows of a formula whose coefficients and effects the causes share."""
    random = tuple(replace(term, group=_grouping(term.group, stack)) for term in rows.random)
    return replace(rows, X=rows.X[stack.rows], offset=_taken(rows.offset, stack), random=random)
