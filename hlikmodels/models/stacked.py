"""Several Cox models that are fitted as one: those of competing causes, or of transitions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hlikmodels._arguments import choice
from hlikmodels._stack import Stack
from hlikmodels._typing import Ints
from hlikmodels.engine.fit import Fit
from hlikmodels.engine.predictor import Predictor
from hlikmodels.engine.problem import Regression
from hlikmodels.engine.spec import Options, Sandwich, Spec
from hlikmodels.formula import Design, Term
from hlikmodels.formula.blocks import Block, CauseFormulas, Select, blocks_of, shared_terms
from hlikmodels.formula.stacking import Stacking
from hlikmodels.models.base import offset_of
from hlikmodels.models.cox import CoxPH
from hlikmodels.models.random_terms import build_effects
from hlikmodels.results.labelled import LabelledFit


class StackedCox(CoxPH):
    """A hazard for each of some `causes`, with the rows that are at risk of it.

    Hazards that have nothing in common are fitted one by one, from the model matrix of the data.
    """

    causes: tuple[Any, ...]
    stacking: Stacking
    stacked: Design  # the rows that the engine sees
    frailty_cov: str
    noun = "cause"

    def _read_blocks(
        self, formulas: CauseFormulas, shared: Any, select: Select, levels: Sequence[int] = ()
    ) -> tuple[Block, ...]:
        """Lay out the coefficients, and keep `formulas` and `shared` in full."""
        design, causes = self.design, self.causes
        terms = formulas.terms(design, causes, select)
        common = shared_terms(design, terms, shared, select, self.noun)
        self.formulas = formulas.for_each(causes, select)
        named = {design.terms[j].name: [causes[k] for k in own] for j, own in common.items()}
        self.shared = named or None
        return blocks_of(causes, terms, common, levels)

    def _frailty_cov(self, frailty_cov: str | None) -> str:
        self._refuse_without_random_terms(frailty_cov=frailty_cov)
        plain = self.frailty == "lognormal" and not any(x.variance for x in self.design.random)
        usual = "unstructured" if plain and len(self.causes) > 1 else "shared"
        kinds = ("unstructured", "independent", "shared")
        kind = choice("frailty_cov", frailty_cov or usual, kinds)
        if kind != "shared" and usual == "shared":
            why = "a gamma or t frailty is shared, as is one with a formula for its variance"
            why = why if len(self.causes) > 1 else f"one {self.noun} is modelled"
            raise ValueError(
                f"frailty_cov={kind!r} gives each {self.noun} its own frailty, but {why}."
            )
        return kind

    def _stack(
        self, design: Design, stack: Stack, blocks: tuple[Block, ...], baselines: Sequence[int]
    ) -> None:
        parts = self.causes, self.noun, stack, blocks, tuple(baselines), self.frailty_cov
        self.stacking = Stacking(design, *parts)

    @property
    def regression(self) -> Regression:
        return Regression(self.response, self.stacked.X, offset_of(self.stacked))

    @property
    def column_sources(self) -> Ints:
        return np.array([j for own in self.stacking.columns for j in own], np.intp)

    @property
    def engine_rows(self) -> Design:
        return self.stacked

    def _use_rows(self) -> None:
        if terms := self.stacked.random:
            self.effects, self.layouts = build_effects(terms, self.regression)

    @property
    def _is_separate(self) -> bool:
        return not self.design.random and self.stacking.is_separate

    def _assemble(self, options: Options) -> Spec:
        stacking, counts = self.stacking, self.stacked.weights
        if not self._is_separate:
            return super()._assemble(options).but(stack=stacking.stack, counts=counts)
        sandwich = None if self.units is None else Sandwich(self.units)
        rest = {"options": options, "sandwich": sandwich, "counts": counts}
        return Spec.in_parts(self.response, self._designs(), stacking.stack, **rest)

    def _designs(self) -> list[Predictor]:
        """Return that of each hazard. Those with the same rows and columns have the same array."""
        design, stacking, found = self.design, self.stacking, dict[Any, Predictor]()
        whole, each = Predictor(design.X, offset_of(design)), []
        for rows, columns in zip(stacking.stack.members, stacking.columns, strict=True):
            if (key := (id(rows), *columns)) not in found:
                own = whole if len(rows) == len(design.kept) else whole.take(rows)
                if len(columns) < len(design.names):
                    own = replace(own, X=np.ascontiguousarray(own.X[:, columns]))
                found[key] = own
            each.append(found[key])
        return each

    def _penalised_spec(self, method: str | None) -> Spec:
        return super()._penalised_spec(method).but(stack=self.stacking.stack)

    @property
    def coefficient_labels(self) -> tuple[pd.Index, Sequence[Term]]:
        return self.stacking.names, self.stacking.terms

    def _labelled(self, fit: Fit, inference: str) -> LabelledFit:
        labelled = super()._labelled(fit, inference)
        return replace(labelled, design=self.stacked, causes=self.stacking.labels)
