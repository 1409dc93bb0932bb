"""Which coefficients each of several hazards has: a formula for each, and terms that they share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hlikmodels.formula.design import Design
from hlikmodels.formula.syntax import Node, parse
from hlikmodels.formula.terms import Expander, role
from hlikmodels.formula.values import first_few, label

Product = tuple[Node, ...]
Keys = frozenset[str]  # the variables of a term, however it was written
Select = Callable[[Any], list[int]]  # finds the hazards that a user's key names, or a list of keys


@dataclass(frozen=True)
class Block:
    """The coefficients that some `causes` share, for the design's `terms` at these positions.

    If it `is_level`, its one coefficient is the log ratio of a baseline hazard to another.
    """

    label: Any
    causes: tuple[int, ...]
    terms: tuple[int, ...] = ()
    is_level: bool = False


def _keys(product: Iterable[Any]) -> Keys:
    return frozenset(each.key for each in product)


def _written(product: Product) -> str:
    return ":".join(node.source[node.start : node.end] for node in product)


def _products(side: Node) -> list[Product]:
    return [*Expander([], lambda _: None).expand(side).products]


def _is_covariate(product: Product) -> bool:
    return any(role(node) == "fixed" for node in product)


def _dots(side: Node) -> list[Node]:
    return [name for name in side.names if name.value == "."]


class CauseFormulas:
    """A `formula`, and the covariates that replace its own for some hazards.

    Attributes
    ----------
    union : str
        The formula with every term that some hazard has, from which one design serves them all.
    """

    def __init__(self, formula: str, given: Any, noun: str) -> None:
        self.union, self.noun, self._given = formula, noun, dict[Any, list[Product]]()
        if given is None:
            return
        if not (isinstance(given, Mapping) and all(isinstance(x, str) for x in given.values())):
            raise ValueError(f"formulas= is a dict from each {noun} to a formula such as '~ age'.")
        if dots := _dots(right := parse(formula)[1]):
            raise dots[0].error("Beside formulas=, name the covariates in place of the dot.")
        self._usual = [x for x in _products(right) if _is_covariate(x)]
        self._given = {key: self._read(text) for key, text in given.items()}
        added = {_keys(x): x for products in self._given.values() for x in products}
        for product in self._usual:
            added.pop(_keys(product), None)
        self.union = " + ".join([formula[: right.end], *map(_written, added.values())])

    def _read(self, text: str) -> list[Product]:
        left, right = parse(text)
        if left is not None:
            raise left.error("This formula has no outcome: start it with ~, as in '~ age'.")
        for dot in reversed(_dots(right)):
            usual = " + ".join(map(_written, self._usual)) or "1"
            text = f"{text[: dot.start]}({usual}){text[dot.end :]}"
        products = _products(parse(text)[1])
        for node, *_ in (x for x in products if not _is_covariate(x)):
            raise node.error(
                f"{node.text} applies to every {self.noun}, so write it in the main formula."
            )
        return products

    def for_each(self, causes: Sequence[Any], select: Select) -> dict[str, str] | None:
        """Spell out the covariates of every hazard; None if they all have the same formula."""
        if not self._given:
            return None
        each = zip(causes, self._own(causes, select), strict=True)
        return {label(x): f"~ {' + '.join(map(_written, own)) or 1}" for x, own in each}

    def _own(self, causes: Sequence[Any], select: Select) -> list[list[Product]]:
        found: dict[int, list[Product]] = {}
        for key, products in self._given.items():
            for k in select(key):
                if found.setdefault(k, products) is not products:
                    raise ValueError(f"formulas= gives the {self.noun} {causes[k]} two formulas.")
        return [found.get(k, self._usual) for k in range(len(causes))]

    def terms(self, design: Design, causes: Sequence[Any], select: Select) -> list[list[int]]:
        """Find each hazard's terms among those of the `design` of the `union`."""
        placed = design.right.coding.placed
        if not self._given:
            return [[*range(len(placed))] for _ in causes]
        found = []
        for cause, products in zip(causes, self._own(causes, select), strict=True):
            wanted = set(map(_keys, design.right.varying.spelt_out(products)))
            found.append([j for j, term in enumerate(placed) if _keys(term.parts) in wanted])
            _check_margins(design, found[-1], f"{self.noun} {cause}")
        return found


def _check_margins(design: Design, terms: list[int], owner: str) -> None:
    """Refuse an interaction whose contrasts were chosen for a term that this hazard lacks."""
    coding = design.right.coding
    for j in terms:
        others = [_keys(coding.placed[k].parts) for k in terms if k != j]
        for part in (parts := coding.placed[j].parts):
            levels, rest = coding.variables[part.key].levels, _keys(parts) - {part.key}
            is_contrast = levels is not None and len(part.names) < len(levels)
            if rest and is_contrast and not any(rest <= each for each in others):
                margin = ":".join(coding.variables[key].node.text for key in sorted(rest))
                raise ValueError(
                    f"The {owner} has {design.terms[j].name} without {margin}, which another "
                    f"formula has. Add {margin} to it, or make the interaction a column."
                )


def shared_terms(
    design: Design, terms: list[list[int]], shared: Any, select: Select, noun: str
) -> dict[int, list[int]]:
    """Read ``shared=``: for the position of each term that it names, the hazards that share it."""
    if shared is None:
        return {}
    if not isinstance(shared, Mapping):
        shared = dict.fromkeys(shared if isinstance(shared, list | tuple) else [shared])
    known = {_keys(term.parts): j for j, term in enumerate(design.right.coding.placed)}
    names = {term.name: j for j, term in enumerate(design.terms)}
    found = {}
    for name, owners in shared.items():
        if not isinstance(name, str):
            raise ValueError(f"shared= names terms, as in shared=['age'], and not {name!r:.60}.")
        if (j := names.get(name)) is None and len(read := _products(parse(f"~ {name}")[1])) == 1:
            j = known.get(_keys(read[0]))
        if j is None:
            raise ValueError(f"shared= names {name!r}; the terms are {first_few([*names], 12)}.")
        have = [k for k, own in enumerate(terms) if j in own]
        found[j] = have if owners is None else select(owners)
        if len(found[j]) < 2 or not set(found[j]) <= set(have):
            raise ValueError(
                f"To share {name}, two or more {noun}s must be named, and each must have it in its "
                "formula."
            )
    for j, term in enumerate(design.terms):  # tv(x) follows x, whose effect it changes
        if any(x.level for x in term.smooths) and found.get(j) != found.get(j - 1):
            raise ValueError(f"Share both {design.terms[j - 1].name} and {term.name}, or neither.")
    return found


def blocks_of(
    causes: Sequence[Any],
    terms: list[list[int]],
    shared: Mapping[int, list[int]],
    levels: Iterable[int] = (),
) -> tuple[Block, ...]:
    """Give each hazard its own `terms` and any of the `levels`; then come the `shared` ones."""
    blocks, groups = [], dict[tuple[int, ...], list[int]]()
    for k, (cause, own) in enumerate(zip(causes, terms, strict=True)):
        blocks.append(Block(cause, (k,), tuple(j for j in own if k not in shared.get(j, ()))))
        blocks += [Block(cause, (k,), is_level=True)] * (k in levels)
    for j in sorted(shared):
        groups.setdefault(tuple(shared[j]), []).append(j)
    for group, common in groups.items():
        name = "all" if len(group) == len(causes) else " & ".join(label(causes[k]) for k in group)
        blocks.append(Block(name, group, tuple(common)))
    return tuple(blocks)
