"""Expressions in parameters and inputs, differentiated symbolically and evaluated on arrays."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit, ndtr

Order: TypeAlias = tuple[int, ...]  # the parameters in which a derivative is taken, ascending

ZERO, ONE = 0, 1  # the numbers of these two constants, in every graph


def _power_off_zero(base: Any, exponent: Any) -> Any:
    return np.where(base == 0, exponent == 0, np.where(base == 0, 1.0, base) ** exponent)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negative": np.negative,
    "ifelse": np.where,
    "plogis": expit,
    "pnorm": ndtr,
    "atan": np.arctan,
    **{x: getattr(np, x) for x in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh")},
    # At a dose of 0, (dose / ed50)^h is 0 whatever the parameters are, and so are its slopes.
    "^ off 0": _power_off_zero,
    "log off 0": lambda x: np.log(np.where(x == 0, 1.0, x)),
}
# The derivative of each function of one argument x, whose value is y.
_SLOPES: dict[str, Callable[["Graph", int, int], int]] = {
    "exp": lambda g, x, y: y,
    "expm1": lambda g, x, y: g("exp", x),
    "log": lambda g, x, y: g("/", ONE, x),
    "log off 0": lambda g, x, y: g("^ off 0", x, g.number(-1)),
    "log1p": lambda g, x, y: g("/", ONE, g("+", ONE, x)),
    "sqrt": lambda g, x, y: g("*", g.number(0.5), g("^ off 0", y, g.number(-1))),
    "sin": lambda g, x, y: g("cos", x),
    "cos": lambda g, x, y: g("negative", g("sin", x)),
    "tanh": lambda g, x, y: g("-", ONE, g("*", y, y)),
    "atan": lambda g, x, y: g("/", ONE, g("+", ONE, g("*", x, x))),
    "plogis": lambda g, x, y: g("*", y, g("plogis", g("negative", x))),
    "pnorm": lambda g, x, y: g(
        "*", g.number((2 * np.pi) ** -0.5), g("exp", g("*", g.number(-0.5), g("*", x, x)))
    ),
}
FUNCTIONS = tuple(name for name in _SLOPES if name.isidentifier())


class Graph:
    """Numbered expressions, each of which is held and evaluated once however often it is used.

    Its variables are some `parameters`, and then some `inputs`.
    """

    def __init__(self, parameters: int, inputs: int) -> None:
        self.parameters, self.inputs = parameters, inputs
        self._nodes: list[tuple[str, tuple[int, ...]]] = []
        self._constants: list[float | None] = []
        self._numbers: dict[Any, int] = {}
        self._derivatives: dict[tuple[int, int], int] = {}
        self._programs: dict[tuple[int, ...], list[tuple[int, str, tuple[int, ...]]]] = {}
        self.number(0), self.number(1)
        self.variables = [self._added(k, "", ()) for k in range(parameters + inputs)]

    def _added(self, key: Any, operation: str, args: tuple[int, ...], value: Any = None) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self._nodes)
            self._nodes.append((operation, args))
            self._constants.append(value)
        return self._numbers[key]

    def number(self, value: float) -> int:
        return self._added(repr(value := float(value) + 0.0), "", (), value)

    def __call__(self, operation: str, *args: int) -> int:
        """Apply an operator or a function."""
        if None not in (constants := [self._constants[x] for x in args]):
            with np.errstate(all="ignore"):
                return self.number(_OPERATIONS[operation](*constants))
        if (simpler := self._simplified(operation, args[0], args[-1])) is not None:
            return simpler
        args = tuple(sorted(args)) if operation in ("+", "*") else args
        return self._added((operation, args), operation, args)

    def _simplified(self, operation: str, a: int, b: int) -> int | None:
        if operation in ("*", "/") and ZERO in (a, b if operation == "*" else a):
            return ZERO
        if (operation, a) in (("+", ZERO), ("*", ONE)):
            return b
        if b == (ZERO if operation in ("+", "-") else ONE) and operation[0] in "+-*/^":
            return a
        if operation == "negative" and self._nodes[a][0] == "negative":
            return self._nodes[a][1][0]
        return self("negative", b) if (operation, a) == ("-", ZERO) else None

    def derivative(self, node: int, order: Order) -> int:
        """Differentiate in each of some parameters."""
        for k in order:
            if (node, k) not in self._derivatives:
                # In order of their numbers, so that a long sum needs no deep recursion.
                for each, operation, args in self._program((node,)):
                    if (each, k) not in self._derivatives:
                        self._derivatives[each, k] = self._chained(each, operation, args, k)
            node = self._slope(node, k)
        return node

    def _slope(self, node: int, k: int) -> int:
        return self._derivatives.get((node, k), ONE if node == self.variables[k] else ZERO)

    def _chained(self, y: int, operation: str, args: tuple[int, ...], k: int) -> int:
        g, slopes = self, [self._slope(x, k) for x in args]
        (a, da), (b, db) = (args[0], slopes[0]), (args[-1], slopes[-1])
        if not any(slopes):
            return ZERO
        if operation in ("+", "-", "negative"):
            return g(operation, *slopes)
        if operation == "*":
            return g("+", g("*", da, b), g("*", a, db))
        if operation == "/":
            return g("/", g("-", da, g("*", y, db)), b)
        if operation == "ifelse":
            return g(operation, a, *slopes[1:])
        if operation[0] == "^":
            by_base = g("*", g("*", b, g("^ off 0", a, g("-", b, ONE))), da)
            return g("+", by_base, g("*", g("*", y, g("log off 0", a)), db))
        return g("*", _SLOPES[operation](g, a, y), da)

    def _program(self, wanted: tuple[int, ...]) -> list[tuple[int, str, tuple[int, ...]]]:
        if wanted not in self._programs:
            needed, waiting = set[int](), list(wanted)
            while waiting:
                if (node := waiting.pop()) not in needed and self._nodes[node][0]:
                    needed.add(node)
                    waiting += self._nodes[node][1]
            self._programs[wanted] = [(node, *self._nodes[node]) for node in sorted(needed)]
        return self._programs[wanted]

    def evaluate(self, wanted: tuple[int, ...], known: list[Any]) -> list[Any]:
        """Return the values of some expressions. `known` has some by number, and gains more."""
        known += self._constants[len(known) :]
        for node, operation, args in self._program(wanted):
            if known[node] is None:
                apply = _OPERATIONS[operation]
                if len(args) == 2:  # by far the commonest, and small fits spend their time here
                    known[node] = apply(known[args[0]], known[args[1]])
                else:
                    known[node] = apply(*map(known.__getitem__, args))
        return [known[node] for node in wanted]


class Function:
    """One expression of a `graph`, as a function of its parameters."""

    def __init__(self, graph: Graph, node: int) -> None:
        self.graph, self.node, self.size = graph, node, graph.parameters
        self._roots: dict[tuple[Order, ...], tuple[int, ...]] = {}

    def at(self, parameters: Iterable[Any], inputs: Iterable[Any]) -> "Evaluation":
        return Evaluation(self, [*parameters, *inputs])

    def roots(self, orders: tuple[Order, ...]) -> tuple[int, ...]:
        """Number some of its derivatives."""
        if orders not in self._roots:
            self._roots[orders] = tuple(self.graph.derivative(self.node, x) for x in orders)
        return self._roots[orders]

    def depends_on(self, k: int) -> bool:
        return self.roots(((k,),)) != (ZERO,)

    def linear_among(self, parameters: Sequence[int]) -> list[int]:
        """Pick, in turn, those in which it is jointly linear while all the others are held."""
        found: list[int] = []
        for k in filter(self.depends_on, parameters):
            if not any(self.roots(tuple((j, k) for j in (*found, k)))):
                found.append(k)
        return found


class Evaluation:
    """A `function` at some values of its variables, whose derivatives are found on demand."""

    def __init__(self, function: Function, variables: Sequence[Any]) -> None:
        self.function = function
        self._known = [0.0, 1.0, *variables]  # as the graph numbers them
        self.shape = np.broadcast(*variables).shape

    def derivatives(self, orders: tuple[Order, ...]) -> np.ndarray:
        """Return one along the first axis for each order; that of ``()`` is the value."""
        found, function = np.empty((len(orders), *self.shape)), self.function
        for k, values in enumerate(function.graph.evaluate(function.roots(orders), self._known)):
            found[k] = values
        return found

    @property
    def value(self) -> np.ndarray:
        return self.derivatives(((),))[0]

    @property
    def slopes(self) -> np.ndarray:
        return self.derivatives(tuple(zip(range(self.function.size))))
