"""Finding the terms whose effects change with time: ``tv(x)`` and ``tt(x)``."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from hlikmodels.formula.rows import Term
from hlikmodels.formula.scope import Scope
from hlikmodels.formula.syntax import Node
from hlikmodels.formula.terms import Terms, role
from hlikmodels.formula.time_terms import Change, Periods, TimeTerm, Transform
from hlikmodels.formula.values import first_few

TRANSFORMS = "tt="  # where the context has that argument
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


def _functions(given: Any, nodes: Sequence[Node]) -> list[Callable[..., Any]]:
    """Read ``tt=``: one function, a list with one for each ``tt(x)``, or a dict by term."""
    names = [node.text for node in nodes]
    if isinstance(given, Mapping):
        keys = [x.text if x.text in given else x.args[0].text for x in nodes]
        if unknown := [key for key in given if key not in keys]:
            raise ValueError(f"tt= names {unknown[0]!r}, but the terms are {first_few(names)}.")
        given = [given.get(key) for key in keys]
    elif not isinstance(given, list | tuple):
        given = [given] * len(nodes)
    if len(given) != len(nodes):
        raise ValueError(f"tt= has {len(given)} functions for the terms {first_few(names)}.")
    for node, function in zip(nodes, given, strict=True):
        if not callable(function):
            raise node.error(
                f"{node.text} needs a function of x and time, as in tt=lambda x, t: x * "
                f"np.log(t). For an effect of any smooth shape write tv({node.args[0].text})."
            )
    return list(given)


class VaryingTerms:
    """The calls of ``tv`` and ``tt`` in one formula.

    A model that allows ``tt`` has risk sets, and gets their columns from the `terms`. To any other,
    ``tv(x)`` is just x, and `listed` says where.
    """

    def __init__(self, scope: Scope, right: Node, terms: Terms, allow: Collection[str]) -> None:
        names = [name for name in _MODELS if not callable(scope.context.get(name))]
        calls = {x.key for nodes in terms.products for x in nodes if x.calls(*names)}
        inside = (part for nodes in terms.products for x in nodes for part in [*x.walk()][1:])
        if nested := next((node for node in inside if node.calls(*names)), None):
            raise nested.error(f"{nested.text} must be a term, and not part of an expression.")
        self._calls = {node.key: node for node in right.walk() if node.key in calls}  # as written
        for node in self._calls.values():
            _check(node, allow)
        varied = [node for node in self._calls.values() if node.calls("tv")]
        self._by_variable = {node.args[0].bare.key: node for node in varied}
        if len(self._by_variable) < len(varied):
            raise varied[-1].error("A variable can be in only one tv() term.")
        self._options = {node.key: _options(scope, node) for node in varied}
        self.terms: dict[str, TimeTerm] = {}
        self.transforms: list[Transform] = []
        if "tt" in allow:
            nodes = [node for node in self._calls.values() if node.calls("tt")]
            functions = _functions(scope.context.get(TRANSFORMS), nodes) if nodes else []
            self.transforms = [
                Transform(x, function=y) for x, y in zip(nodes, functions, strict=True)
            ]
            self.terms = {term.node.key: term for term in self.transforms}
            for node in varied:
                kind = Periods if "at" in (options := self._options[node.key]) else Change
                self.terms[node.key] = kind(node, options=options)

    def unwrapped(self, terms: Terms) -> Terms:
        """Put x before ``tv(x)``, or in its place, once even if the formula has both."""
        if not self._calls:
            return terms
        for nodes in terms.products:
            self._check_product(nodes)
        calls = (
            (self._by_variable.get(x.key, x),) if not y else (x, *y) for x, *y in terms.products
        )
        products = {tuple(node.key for node in nodes): nodes for nodes in self.spelt_out(calls)}
        return replace(terms, products=tuple(products.values()))

    def spelt_out(self, products: Iterable[tuple[Node, ...]]) -> Iterator[tuple[Node, ...]]:
        """Yield the terms that some stand for."""
        for nodes in products:
            is_varied = nodes[0].key in self._options
            if is_varied and not self._has_periods(nodes[0]):
                yield (nodes[0].args[0].bare,)
            if not is_varied or nodes[0].key in self.terms:
                yield nodes

    def _has_periods(self, call: Node) -> bool:
        return call.key in self.terms and "at" in self._options[call.key]

    def _check_product(self, nodes: Sequence[Node]) -> None:
        if len(nodes) == 1:
            return
        timed = [node for node in nodes if node.key in self._calls]
        if len(timed) > 1 or any(node.calls("tv") for node in timed):
            raise timed[-1].error(
                f"{timed[-1].text} cannot be part of this interaction. Put the product inside, as "
                "in tv(I(a * b)) or tv(interaction(a, b))."
            )
        for node in nodes:
            if (call := self._by_variable.get(node.key)) and self._has_periods(call):
                raise call.error(
                    f"{node.text} has an effect for each period, so it cannot be in an interaction."
                    " Make the product a column."
                )

    def listed(self, terms: Sequence[Term]) -> tuple[VaryingTerm, ...]:
        """Find the x of each ``tv(x)`` among the `terms` of the design."""
        own = {node.args[0].bare.text: node for node in self._by_variable.values()}
        found = ((own[term.name], term.columns) for term in terms if term.name in own)
        return tuple(VaryingTerm(x.text, columns, self._options[x.key], x) for x, columns in found)

    def values(self, scope: Scope) -> tuple[NDArray[Any], ...]:
        """Return the x of each ``tt(x)`` in all the rows, kept or not."""
        return tuple(term.values(scope) for term in self.transforms)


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
