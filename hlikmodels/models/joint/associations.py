"""Which members depend on which, and through what."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hlikmodels._arguments import choice
from hlikmodels.models.joint.members import Member
from hlikmodels.reporting.formatting import listing

KINDS = "value", "slope", "effects"


class Association(NamedTuple):
    """One term that a `source` adds to a predictor: its value, its slope, or one `effect`."""

    source: Member
    kind: str
    effect: int = 0

    @property
    def name(self) -> str:
        names = self.source.effect_names
        if self.kind != "effects":
            return f"{self.kind}({self.source.name})"
        return f"effect({self.source.name}{f', {names[self.effect]}' * (len(names) > 1)})"

    @property
    def is_timed(self) -> bool:
        return self.kind != "effects" and self.source.changes


def associations(members: Mapping[str, Member], given: Any) -> dict[str, list[Association]]:
    """Read ``association=``, and list what each member depends on."""
    found: dict[str, list[Association]] = {name: [] for name in members}
    if isinstance(given, Mapping):
        pairs = _given_pairs(members, given)
    else:
        pairs = {(a, b): None if b.follows_time else given for a, b in _usual_pairs(members)}
        if given is not None and not any(pairs.values()) and not (pairs and given == "effects"):
            raise ValueError(
                f"association={given!r} has nothing to apply to. It needs a marker with random "
                "terms, and a hazard or a model without any; or say which depends on which, as in "
                "association={'death': {'marker': 'value'}}."
            )
    for (target, source), kinds in pairs.items():
        if not source.effect_names:
            source.serve_as_covariate()
        kinds = ("effects" if source.follows_time else "value") if kinds is None else kinds
        listed = kinds if isinstance(kinds, list | tuple) and kinds else [kinds]
        for kind in dict.fromkeys(choice("association", each, KINDS) for each in listed):
            _check(source, kind)
            count = len(source.effect_names) if kind == "effects" else 1
            found[target.name] += [Association(source, kind, k) for k in range(count)]
    for each in (x for own in found.values() for x in own if x.kind != "effects"):
        if found[each.source.name]:
            raise ValueError(
                f"{each.source.name!r} depends on another model, so nothing can depend on its "
                f"{each.kind}. Use its 'effects', or let their random effects be correlated."
            )
    return found


def _usual_pairs(members: Mapping[str, Member]) -> list[tuple[Member, Member]]:
    """Markers act on hazards; those and frailties act on whatever has no effects of its own."""
    every = list(members.values())
    sources = [x for x in every if x.effect_names]
    if not sources:
        sources = [x for x in every if x.may_be_covariate]
        if len(sources) != 1:
            raise ValueError(
                "Nothing ties these models together. Give one a random term such as (1|id), or for "
                "a missing covariate say what depends on it: association={'y': {'x': 'value'}}."
            )
    return [
        (target, source)
        for target in every
        for source in sources
        if target not in sources or (target.follows_time and not source.follows_time)
    ]


def _given_pairs(
    members: Mapping[str, Member], given: Mapping[Any, Any]
) -> dict[tuple[Member, Member], Any]:
    def member(name: Any) -> Member:
        if name not in members:
            known = listing(map(repr, members))
            raise ValueError(f"association= names {name!r}, but the models are {known}.")
        return members[name]

    pairs: dict[tuple[Member, Member], Any] = {}
    for target, sources in given.items():
        if not isinstance(sources, Mapping) or target in sources:
            raise ValueError(
                "A dict for association= gives each outcome the other models that it depends on, "
                "as in {'death': {'marker': 'value'}}."
            )
        pairs |= {(member(target), member(name)): kinds for name, kinds in sources.items()}
    return pairs


def _check(source: Member, kind: str) -> None:
    if source.follows_time and kind != "effects":
        raise ValueError(f"{source.name!r} is a hazard, so only its 'effects' can be shared.")
    if source.is_latent and kind != "value":
        raise ValueError(f"{source.name!r} has no random terms, so only its 'value' can be shared.")
    if kind != "effects" and not source.is_latent:
        source.check_trajectory()
    if kind == "slope" and not source.changes:
        raise ValueError(
            f"The slope of {source.name!r} is 0, as its formula lacks the variable of time=."
        )


def effect_groups(
    members: Sequence[Member], depends: Mapping[str, Sequence[Association]], correlated: bool
) -> list[list[tuple[Member, int]]]:
    """Group the effects that are correlated.

    Those of a member that depends on another stay apart, since the association is that correlation.
    """
    pooled = [x for x in members if x.effect_names and not (depends[x.name] or x.is_latent)]
    pooled = pooled if correlated and len(pooled) > 1 else []
    for each in pooled:
        if len(each.effect_spans) > 1:
            raise ValueError(
                f"The random terms of {each.name!r} are independent, so they cannot both be "
                "correlated with those of other models. Write one term, or pass correlated=False."
            )
    groups = [[(x, k) for x in pooled for k in x.effect_spans[0]]] if pooled else []
    groups += [
        [(x, k) for k in span] for x in members if x not in pooled for span in x.effect_spans
    ]
    sources = {each.source for own in depends.values() for each in own}
    for each in members:
        if not (each in pooled or each in sources or depends[each.name]):
            raise ValueError(
                f"Nothing ties {each.name!r} to the other models. Fit it by itself, or give it a "
                "random term or an association."
            )
    return groups
