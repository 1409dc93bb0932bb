"""The right side of a nonlinear formula: which names are parameters, and which pieces are data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np

from hlikmodels._calculus import FUNCTIONS, Function, Graph
from hlikmodels.formula.named_curves import NAMED_CURVES, NamedCurve
from hlikmodels.formula.spelling import nearest
from hlikmodels.formula.syntax import Node, parse, written
from hlikmodels.formula.terms import role
from hlikmodels.formula.values import composed

MOST_PARAMETERS = 20
_SYNONYMS = {"expit": "plogis", "arctan": "atan"}
_LOGARITHMS = {"log10": 10, "log2": 2}
_CONSTANTS = {"pi": np.pi, "np.pi": np.pi, "np.e": np.e}
_WORDS = ("TRUE", "FALSE", "True", "False", "NA")


@dataclass(frozen=True)
class UsedCurve:
    """A call of a named `curve`, with each of its arguments as a function of the parameters."""

    curve: NamedCurve
    inputs: tuple[Function, ...]
    parameters: tuple[Function, ...]
    is_logged: bool  # whether the mean is its logarithm


class Expression:
    """A mean, as a `function` of its `parameters` and its `inputs`.

    The parameters are the `declared` names, and any others that are neither `columns` nor in the
    `context`. The inputs are the largest pieces without any, which are read as in other formulas.
    """

    def __init__(
        self,
        node: Node,
        columns: Collection[str],
        declared: Collection[str],
        context: Mapping[str, Any],
    ) -> None:
        self.node, self._calls = node, [x for x in node.walk() if x.calls(*NAMED_CURVES)]
        free = [x for x in node.names if x.value in declared or composed(x.value) not in columns]
        known = {*context, *_CONSTANTS, *_WORDS} - {*declared}
        self.parameters = tuple(dict.fromkeys(x.value for x in free if x.value not in known))
        outside = {x.value: context.get(x.value) for x in free if x.value in known}
        self.constants = {name: float(x) for name, x in outside.items() if isinstance(x, Real)}
        self._numbers = {x: _CONSTANTS[x] for x in outside if x in _CONSTANTS} | self.constants
        self._check(columns, declared)
        self.inputs = tuple({x.key: x for x in self._pieces_of_data(node)}.values())
        self._graph = graph = Graph(len(self.parameters), len(self.inputs))
        keys = [*(f"`{name}`" for name in self.parameters), *(x.key for x in self.inputs)]
        self._bound = dict(zip(keys, graph.variables, strict=True))
        self.function = self._function(node)
        self.curves = [self._used(call) for call in self._calls]

    def _check(self, columns: Collection[str], declared: Collection[str]) -> None:
        node = self.node
        for piece in (x for x in node.walk() if x.kind != "name" and role(x) != "fixed"):
            if piece.kind == "call" or piece.args[0].bare.kind == "literal" or self._varies(piece):
                raise piece.error(
                    f"{piece.text} cannot be part of the mean. Random terms and offsets go in a "
                    "parameter's formula, as in parameters={'Asym': '~ (1|id)'}."
                )
        for call in self._calls:
            curve, given = NAMED_CURVES[call.value], arguments_of(call)
            for arg in (given[name].bare for name in curve.parameters):
                if arg.kind == "name" and not self._varies(arg) and arg.value not in self._numbers:
                    raise arg.error(
                        f"{arg.text} is a column, where {call.value}() expects a parameter. To "
                        f"estimate it, rename it; to use the column, write I({arg.text})."
                    )
            for arg in (x for name in curve.inputs for x in given[name].names):
                if self._varies(arg) and arg.value not in declared:
                    raise no_such_name(arg, columns)
        for name in declared:
            if name not in self.parameters:
                like = nearest(str(name), self.parameters, 0.6)
                raise ValueError(
                    f"{name!r} is not a parameter of {node.text}, which has "
                    f"{', '.join(self.parameters) or 'none'}."
                    + f" Did you mean {like}?"
                    * bool(like)
                )
        if not 0 < len(self.parameters) <= MOST_PARAMETERS:
            raise node.error(
                f"The mean needs from 1 to {MOST_PARAMETERS} parameters, which are the names that "
                f"are not columns, as in 'y ~ a * exp(b * x)'. It has {len(self.parameters)}."
            )

    def _varies(self, node: Node) -> bool:
        return any(name.value in self.parameters for name in node.names)

    def _is_number(self, node: Node) -> bool:
        return all(name.value in self._numbers for name in node.names)

    def _pieces_of_data(self, node: Node) -> list[Node]:
        if self._varies(node) or any(x.calls(*NAMED_CURVES) for x in node.walk()):
            return [piece for arg in node.args for piece in self._pieces_of_data(arg)]
        return [] if self._is_number(node) else [node.bare]

    def _function(self, node: Node) -> Function:
        return Function(self._graph, translate(node, self._graph, self._bound, self._numbers))

    def _used(self, call: Node) -> UsedCurve:
        curve, whole = NAMED_CURVES[call.value], self.node.bare
        given = {name: self._function(arg) for name, arg in arguments_of(call).items()}
        inputs, own = (tuple(map(given.__getitem__, x)) for x in (curve.inputs, curve.parameters))
        return UsedCurve(curve, inputs, own, whole.calls("log", "np.log"))


def no_such_name(name: Node, columns: Collection[str]) -> ValueError:
    """Say that a name may be a slip for a column."""
    like = nearest(name.value, columns, 0.6)
    advice = f" Did you mean {written(like)}?" if like else ""
    return name.error(f"There is no column {name.value!r} in the data.{advice}")


def arguments_of(call: Node) -> dict[str, Node]:
    """Match those of a named curve: keywords first, then positions."""
    curve = NAMED_CURVES[call.value]
    names, pairs = (*curve.inputs, *curve.parameters), [*zip(call.keywords, call.args, strict=True)]
    found = {key: arg for key, arg in pairs if key in names}
    rest = (arg for key, arg in pairs if key is None)
    found |= dict(zip([x for x in names if x not in found], rest, strict=False))
    if not len(found) == len(names) == len(pairs):
        raise call.error(f"Write this curve as {call.value}({', '.join(names)}).")
    return found


def function_of(curve: NamedCurve) -> Function:
    """Return a named curve as a function of its own parameters and inputs."""
    graph = Graph(len(curve.parameters), len(curve.inputs))
    given = dict(zip((*curve.parameters, *curve.inputs), graph.variables, strict=True))
    return Function(graph, _expanded(curve, graph, given))


def _expanded(curve: NamedCurve, graph: Graph, given: Mapping[str, int]) -> int:
    bound = {f"`{name}`": each for name, each in given.items()}
    return translate(parse(f"~ {curve.expression}")[1], graph, bound, {})


def translate(
    node: Node, graph: Graph, bound: Mapping[str, int], numbers: Mapping[str, float]
) -> int:
    """Add an expression to a `graph`, in which the pieces with some keys are already `bound`."""
    node = node.bare
    if node.key in bound:
        return bound[node.key]
    if node.kind == "name" or (node.kind == "literal" and isinstance(node.value, float)):
        return graph.number(numbers.get(node.value, node.value))
    if node.calls(*NAMED_CURVES):
        given = {k: translate(x, graph, bound, numbers) for k, x in arguments_of(node).items()}
        return _expanded(NAMED_CURVES[node.value], graph, given)
    args = [translate(arg, graph, bound, numbers) for arg in node.args]
    if node.joins("+", "-", "*", "/", "^"):
        steps = zip(node.value, args[1:], strict=True)
        return reduce(lambda left, step: graph(step[0], left, step[1]), steps, args[0])
    if node.kind == "unary" and node.value != "!":
        return graph("negative", *args) if node.value == "-" else args[0]
    if node.kind == "call" and not any(node.keywords):
        name = node.value.removeprefix("np.").removeprefix("numpy.")
        name = _SYNONYMS.get(name, name)
        if name in ("I", *FUNCTIONS) and len(args) == 1:
            return args[0] if name == "I" else graph(name, *args)
        if name in _LOGARITHMS and len(args) == 1:
            return graph("/", graph("log", *args), graph.number(np.log(_LOGARITHMS[name])))
        if name == "ifelse" and len(args) == 3 and args[0] in graph.variables[graph.parameters :]:
            return graph(name, *args)
    raise node.error(
        f"{node.text} cannot be differentiated. Parameters can go through + - * / ^, through "
        f"{', '.join([*FUNCTIONS, *_LOGARITHMS])} with one argument, through ifelse() with a "
        f"condition on the data, and through {', '.join(NAMED_CURVES)}."
    )
