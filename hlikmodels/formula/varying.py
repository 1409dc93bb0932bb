"""The terms whose effects change with time: ``tv(x)`` and ``tt(x)``."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hlikmodels._typing import Ints
from hlikmodels.formula.rows import Rows, Term
from hlikmodels.formula.scope import Scope, located
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.terms import Terms, role
from hlikmodels.formula.values import Basis, Factor, numbers

_MODELS = {
    "tt": "CoxPH and CompetingRisks",
    "tv": "CoxPH, CompetingRisks and SurvReg(dist='spline')",
}


@dataclass(frozen=True)
class VaryingTerm:
    """A ``tv(x)``, with the `columns` of x and the constant keywords that were typed."""

    name: str
    columns: range
    options: dict[str, Any]
    node: Node


class VaryingTerms:
    """The calls of ``tv`` and ``tt`` in one formula.

    In the model matrix ``tv(x)`` is just x, and ``tt(x)`` is 1: each column holds what multiplies a
    function of time. A model that needs more columns says in `sources` which each one repeats.
    """

    sources: Ints | None = None

    def __init__(self, scope: Scope, right: Node, terms: Terms, allow: Collection[str]) -> None:
        names = [name for name in _MODELS if not callable(scope.context.get(name))]
        whole = {node.key for nodes in terms.products for node in nodes}
        self._calls = {node.key: node for node in right.walk() if node.calls(*names)}
        inside = (part for nodes in terms.products for x in nodes for part in [*x.walk()][1:])
        if nested := next((node for node in inside if node.key in self._calls), None):
            raise nested.error(f"{nested.text} must be a term, and not part of an expression.")
        used = [node for key, node in self._calls.items() if key in whole]
        for node in used:
            _check(node, allow)
        self.transforms = tuple(node for node in used if node.calls("tt"))
        self._smooths = {node.args[0].bare.key: node for node in used if node.calls("tv")}
        if len(self._smooths) + len(self.transforms) < len(used):
            raise used[-1].error("A variable can be in only one tv() term.")
        self._options = {key: _options(scope, node) for key, node in self._smooths.items()}

    def __bool__(self) -> bool:
        return bool(self.transforms or self._smooths)

    def unwrapped(self, terms: Terms) -> Terms:
        """Write x for each ``tv(x)``, once even if the formula has both."""
        products: dict[tuple[str, ...], tuple[Node, ...]] = {}
        for nodes in terms.products:
            timed = [node for node in nodes if node.key in self._calls]
            if timed and timed[0].calls("tv") and len(nodes) == 1:
                nodes = (timed[0].args[0].bare,)
            elif len(timed) > 1 or any(node.calls("tv") for node in timed):
                raise timed[-1].error(
                    f"{timed[-1].text} cannot be part of this interaction. Put the product inside, "
                    "as in tv(I(a * b)) or tv(interaction(a, b))."
                )
            products.setdefault(tuple(node.key for node in nodes), nodes)
        return replace(terms, products=tuple(products.values())) if self else terms

    def listed(self, terms: Sequence[Term]) -> tuple[VaryingTerm, ...]:
        """Find each ``tv(x)`` among the `terms` of the design."""
        own = {node.args[0].bare.text: key for key, node in self._smooths.items()}
        found = ((own[term.name], term) for term in terms if term.name in own)
        return tuple(
            VaryingTerm(self._smooths[key].text, x.columns, self._options[key], self._smooths[key])
            for key, x in found
        )

    def values(self, scope: Scope) -> tuple[NDArray[Any], ...]:
        """Return the x of each ``tt(x)`` in all the rows, kept or not."""
        if not scope.size:
            return tuple(np.empty(0) for _ in self.transforms)
        return tuple(_values(scope, node.args[0].bare) for node in self.transforms)

    def completed(self, scope: Scope, rows: Rows) -> Rows:
        """Give new `rows` what the fit's have."""
        if not self:
            return rows
        X = rows.X if self.sources is None else rows.X.take(self.sources, axis=1)
        return replace(rows, X=X, timed=self.values(scope))


def _check(node: Node, allow: Collection[str]) -> None:
    name = node.value
    if name not in allow:
        raise node.error(
            f"This model does not support effects that change with time: {node.text}. The main "
            f"formula of {_MODELS[name]} does."
        )
    extra = node.keywords[1:] if name == "tt" else [x for x in node.keywords[1:] if x is None]
    if node.keywords[:1] != (None,) or len(extra) or role(node.args[0].bare) != "fixed":
        more = "Give the function in tt=." if name == "tt" else "Any options need their names."
        raise node.error(f"{name}() takes one variable, as in {name}(age). {more}")


def _options(scope: Scope, node: Node) -> dict[str, Any]:
    options = {}
    for keyword, arg in zip(node.keywords[1:], node.args[1:], strict=True):
        value = scope.evaluate(arg)
        if not isinstance(value, float | str | bool | tuple) or keyword in options:
            raise arg.error(f"In {node.text}, {keyword}= must be a constant, and be given once.")
        options[str(keyword)] = value
    return options


def _values(scope: Scope, node: Node) -> NDArray[Any]:
    """Return numbers, a factor's labels, or a matrix with a row for each row."""
    value = scope.variable(node)
    if isinstance(value, Factor) and value.kind != "logical":
        return value.levels.to_numpy()[value.codes]
    with located(node):
        found = value.values if isinstance(value, Basis) else numbers(value)
    scope.finite(node, found)
    return np.array(found.T, float, order="C")
