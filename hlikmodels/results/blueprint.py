"""What it takes to build a formula model again: on other rows, or with other terms."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hlikmodels._typing import Floats, Ints
from hlikmodels.formula import Design
from hlikmodels.formula.syntax import Node, parse, written
from hlikmodels.formula.values import composed
from hlikmodels.saving.learnt import saved_data
from hlikmodels.saving.models import saved_model


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A model's class and arguments, with the rows that it used, numbered from 0.

    Levels, knots and centres stay those of the model, so that coefficients keep their meaning.
    Strata and groups are read afresh. It holds no fit, and can travel to a worker.
    """

    constructor: Callable[..., Any]
    outcome: str  # the two sides of the formula
    terms: str
    data: pd.DataFrame
    weights: Floats | None
    context: Mapping[str, Any]
    options: Mapping[str, Any]
    learnt: Mapping[str, Any]
    events: np.ndarray | None  # of a survival outcome
    imputed: Ints | None  # causes that were drawn in place of unknown ones

    @classmethod
    def of(cls, model: Any) -> Self:
        design: Design = model.design
        if not getattr(design.outcome, "is_whole", True):
            raise ValueError(
                "This refits the model to the rows that were used, and some subjects lost a part "
                "of their course to missing values. Fill those in, or drop the subjects."
            )
        saved, source = saved_model(model, True).members, design.source
        data, weights = saved["data"], source.weights
        left, right = parse(design.formula)
        assert left is not None
        outcome = columns_in([left])
        whole = cls(
            type(model),
            _as_written(left),
            _without_dots(right, [name for name in data if name not in outcome]),
            data,
            data[composed(weights)].to_numpy(float, na_value=np.nan)
            if isinstance(weights, str)
            else weights,
            {**source.context, **source.matrices, **design.right.memory.functions},
            saved["options"],
            saved["learnt"] | {"strata": {}, "groups": {}},
            None,
            None,
        )
        events = design.survival.events if left.bare.calls("Surv") else None
        return replace(whole.take(design.kept), events=events, imputed=saved.get("imputed"))

    def take(self, rows: Ints) -> Self:
        """Keep some rows, which may repeat."""

        def cut(value: Any) -> Any:
            if isinstance(value, pd.Series | pd.DataFrame):
                return value.iloc[rows].reset_index(drop=True)
            return value[rows] if isinstance(value, np.ndarray) else value

        parts = {
            name: cut(getattr(self, name)) for name in ("data", "weights", "events", "imputed")
        }
        return replace(self, context={k: cut(x) for k, x in self.context.items()}, **parts)

    def assign(self, columns: Mapping[str, Any]) -> Self:
        """Add or replace some columns."""
        return replace(self, data=self.data.assign(**columns))

    def with_outcome(self, outcome: str, columns: Mapping[str, Any]) -> Self:
        """Put on the left side another `outcome`, of these new `columns`."""
        learnt = {**self.learnt, "outcome": self.learnt["outcome"] | {"levels": None}}
        return replace(self.assign(columns), outcome=outcome, learnt=learnt, events=None)

    def build(self) -> Any:
        """Construct the model, which raises its usual errors and warnings."""
        if self.events is not None and not self.events.any():  # 1 of a 1/2 status would be misread
            raise ValueError("The sample has no events.")
        given = {"weights": self.weights, "context": self.context or None}
        given = {name: value for name, value in given.items() if value is not None}
        data = saved_data(self.data, self.learnt)
        model = self.constructor(f"{self.outcome} ~ {self.terms}", data, **given, **self.options)
        return model if self.imputed is None else model.completed(self.imputed)


def columns_in(nodes: Iterable[Node]) -> set[str]:
    """Return the names that some pieces of a formula read."""
    return {composed(name.value) for node in nodes for name in node.names}


def _as_written(node: Node) -> str:
    return node.source[node.start : node.end]


def _without_dots(side: Node, columns: list[str]) -> str:
    """Spell out each ``.``, which would take in any column that is added."""
    text, spelt = side.source[: side.end], f"({' + '.join(map(written, columns)) or 1})"
    for dot in reversed([name for name in side.names if name.value == "."]):
        text = text[: dot.start] + spelt + text[dot.end :]
    return text[side.start :]
