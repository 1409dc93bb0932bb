"""Expand the right side of a formula into terms, with formulaic's algebra and in R's order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Factor, OrderedSet, Term

from hlikmodels._covariances import TITLES
from hlikmodels.formula.syntax import Node

MOST_TERMS = 100_000
MOST_PRODUCTS = 50_000
MOST_INTERACTING = 30

LAWS = ("ar1", "rw1", "rw2", "season", "car", "icar", "leroux", "known")
COVARIANCES = ("us", "diag")
HOMOGENEOUS = ("homdiag", "homcs", "homtoep")  # glmmTMB's names for hom=TRUE
FRAILTIES = ("frailty", "frailty.gamma", "frailty.gaussian", "frailty.t")
SPECIALS = ("strata", "cluster", "offset", *LAWS, *COVARIANCES, *FRAILTIES)
_OPERATORS = {x.symbol: x.to_terms for x in DefaultOperatorResolver().operators if x.arity == 2}


def role(node: Node) -> str:
    """Tell a "fixed" variable from a "random", "strata", "cluster" or "offset" term."""
    if node.kind == "name":
        return "fixed"
    if node.joins("|", "||") or node.calls(*LAWS, *COVARIANCES, *FRAILTIES):
        return "random"
    if node.calls(*TITLES, *HOMOGENEOUS, "rr") and any(x.bare.joins("|", "||") for x in node.args):
        return "random"  # without a bar, cs() or ad() may be the user's own function
    return node.value if node.calls("strata", "cluster", "offset") else "fixed"


@dataclass(frozen=True)
class Terms:
    """Products of variables: main effects first, each product's variables as they first appear."""

    products: tuple[tuple[Node, ...], ...]
    intercept: bool


class Expander:
    """Expand the parts of one formula, within one budget for all of them.

    `others` are the columns that ``.`` stands for. `variables` gathers all that were met.
    """

    def __init__(self, others: list[str], note: Callable[[str], None]) -> None:
        self.others, self.note = others, note
        self.variables: dict[str, Node] = {}
        self.spent = {"terms": 0, "products of terms": 0}
        self.intercept = True
        self.order: dict[str, int] = {}

    def expand(self, node: Node) -> Terms:
        self.intercept, self.order = True, {}
        products = [
            sorted((factor.expr for factor in term.factors), key=self.order.__getitem__)
            for term in sorted(self._sum(node), key=lambda term: len(term.factors))
        ]
        nodes = tuple(tuple(self.variables[key] for key in keys) for keys in products)
        return Terms(nodes, self.intercept)

    def spend(self, node: Node, count: int, what: str = "terms") -> None:
        self.spent[what] += count
        limit = MOST_TERMS if what == "terms" else MOST_PRODUCTS
        if self.spent[what] > limit:
            raise node.error(f"The formula expands to more than the limit of {limit:,} {what}.")

    def _sum(self, node: Node, adding: bool = True) -> Iterable[Term]:
        node = node.bare
        if node.kind == "literal" and node.value in (0, 1):
            self.intercept = adding == bool(node.value)
            return ()
        if node.kind == "unary" and node.value != "!":
            signs = [node.value]
        elif node.joins("+", "-"):
            signs = ["+", *node.value]
        else:
            return self._product(node)
        terms: dict[Term, None] = {}  # updated in place, so that a long sum takes linear time
        for sign, arg in zip(signs, node.args, strict=True):
            for term in self._sum(arg, adding == (sign == "+")):
                if sign == "+":
                    terms[term] = None
                else:
                    terms.pop(term, None)
        return terms

    def _product(self, node: Node) -> Iterable[Term]:
        if node.joins("^"):
            return self._power(node)
        if node.joins("*", "/", ":", "%in%"):
            terms = self._operand(node.args[0])
            for symbol, arg in zip(node.value, node.args[1:], strict=True):
                terms = self._cross(node, symbol, terms, self._operand(arg))
            return terms
        if node.kind == "literal":
            raise node.error(
                f"{node.text} is not a term. Put arithmetic inside I(), as in I(2 * x), and a"
                " column name that is not a plain word in backticks, as in `body mass`."
            )
        if node.kind == "unary" and node.args[0].kind == "chain":
            raise node.error("! applies to all that follows it. Put it in I(), as in I(!smoker).")
        if node.kind == "name" and node.value == ".":
            self.spend(node, len(self.others))
            return [self._variable(replace(node, value=name)) for name in self.others]
        self.spend(node, 1)
        return [self._variable(node)]

    def _operand(self, node: Node) -> OrderedSet[Term]:
        if node.bare.kind == "literal":
            return OrderedSet(self._product(node.bare))
        terms = OrderedSet(self._sum(node))
        if not terms:
            raise node.error(f"{node.text} holds no variable to interact with.")
        return terms

    def _variable(self, node: Node) -> Term:
        key = node.key
        self.variables.setdefault(key, node)
        self.order.setdefault(key, len(self.order))
        return Term([Factor(key)])

    def _cross(self, node: Node, symbol: str, left: Any, right: Any) -> OrderedSet[Term]:
        self.spend(node, len(left) * len(right), "products of terms")
        if symbol == "%in%":  # unlike formulaic's `in`, R's does not add the outer terms
            symbol, right = ":", [Term(factor for term in right for factor in term.factors)]
        terms = _OPERATORS[symbol](left, right)
        if max(len(term.factors) for term in terms) > MOST_INTERACTING:
            raise node.error(
                f"An interaction has more than the limit of {MOST_INTERACTING} variables."
            )
        return terms

    def _power(self, node: Node) -> Iterable[Term]:
        base, power = self._operand(node.args[0]), node.args[1].bare.value
        if not isinstance(power, float) or not power.is_integer() or power < 1:
            raise node.error(
                "Outside I(), ^ crosses terms and needs a whole number of at least 1."
                f" For a power write I({node.text})."
            )
        if len(base) == 1:
            self.note(
                f"{node.text} means just {node.args[0].text}, as in R, because ^ crosses terms."
                f" For a power write I({node.text})."
            )
        terms = base
        for _ in range(int(min(power, len(base))) - 1):
            terms = self._cross(node, ":", base, terms)
        return terms
