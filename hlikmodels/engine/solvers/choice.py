"""Which solver suits a model."""

from hlikmodels.engine.mixed.effects import Effects
from hlikmodels.engine.solvers.banded import BandedSolver
from hlikmodels.engine.solvers.base import Part, Solver
from hlikmodels.engine.solvers.constrained import ConstrainedSolver
from hlikmodels.engine.solvers.crossed import CrossedSolver
from hlikmodels.engine.solvers.dense import BorderedSolver, DenseSolver
from hlikmodels.engine.solvers.iterative import IterativeSolver
from hlikmodels.engine.solvers.nested import NestedSolver
from hlikmodels.engine.solvers.twinned import TwinnedSolver, find_twin
from hlikmodels.responses.base import Response
from hlikmodels.responses.cox import Efron

MOST_DENSE_EFFECTS = 10_000
MOST_DENSE_ENTRIES = 200_000_000  # rows × effects, where Z itself must be dense
MOST_BAND_ENTRIES = 250_000_000
_NARROW = 64  # a band that no border would improve on


def choose_solver(response: Response, effects: Effects) -> Solver:
    """Return the quickest solver that suits the response and the laws."""
    solver = None
    structured = not all(law.independent_levels for law in effects.laws)
    if structured and response.independent_rows:
        solver = _banded(effects, response.n)
    solver = solver or _by_chains(response, effects)
    improper = any(law.nullity for law in effects.laws)
    return ConstrainedSolver(effects, solver) if improper else solver


def _banded(effects: Effects, rows: int) -> Solver | None:
    """Put the terms in a band, but for those that would widen it more than they cost outside."""
    if (twin := find_twin(effects)) is not None:
        others = Part(effects, [k for k in range(len(effects.terms)) if k != twin])
        solver = _banded(others.effects, rows)
        return solver and TwinnedSolver(Part(effects, [twin]), others, solver)

    def cost(inner: BandedSolver) -> float:
        outside = effects.size - inner.effects.size
        return inner.effects.size * (inner.width + outside) ** 2.0 + (rows + outside) * outside**2.0

    inside, best = list(range(len(effects.terms))), BandedSolver(effects)
    while best.width > _NARROW and len(inside) > 1:
        smallest = min(inside, key=lambda k: _size(effects, [k]))
        fewer = [k for k in inside if k != smallest]
        trial = BandedSolver(Part(effects, fewer).effects)
        # A term that leaves may uncover another that is as bad, so look past a small loss.
        if cost(trial) > 1.1 * cost(best):
            break
        inside, best = fewer, trial
    if all(law.independent_levels for law in best.effects.laws):
        return None
    if best.effects.size * (best.width + 1) > MOST_BAND_ENTRIES:
        raise ValueError(
            f"The {best.effects.size:,} effects of {', '.join(t.name for t in best.effects.terms)} "
            f"need a band of {best.width:,} diagonals; the limit is {MOST_BAND_ENTRIES:,} entries."
        )
    rest = [k for k in range(len(effects.terms)) if k not in inside]
    if not rest:
        return best
    border = Part(effects, rest)
    _refuse_if_large(border.effects, rows)
    return BorderedSolver(Part(effects, inside), best, border)


def _by_chains(response: Response, effects: Effects) -> Solver:
    """Give the largest chain of nested terms to a sparse solver, and treat the rest densely."""
    chain = _nested_chain(effects)
    rest = [number for number in range(len(effects.terms)) if number not in chain]
    if isinstance(response, Efron):
        if not chain or _dense_is_quicker(response, effects.size, _size(effects, rest)):
            _refuse_if_large(effects, response.sets.size)
            return DenseSolver()
    elif not chain or not response.independent_rows:
        _refuse_if_large(effects, response.n)
        return DenseSolver()
    core, border = Part(effects, chain), Part(effects, rest) if rest else None
    if border is not None:
        _refuse_if_large(border.effects, 0 if response.independent_rows else response.n)
        if response.independent_rows:
            return CrossedSolver(core, border)
    in_order = border is None and chain == sorted(chain)
    inner = effects if in_order else core.effects
    solver = (
        IterativeSolver(response, inner) if isinstance(response, Efron) else NestedSolver(inner)
    )
    return solver if in_order else BorderedSolver(core, solver, border)


def _dense_is_quicker(response: Efron, effects: int, border: int) -> bool:
    """Compare rough nanoseconds for one evaluation by the dense and the iterative solver."""
    cells, strata = response.sets.size, len(response.sets.segments.starts)
    dense = cells * effects * (30 + effects / 8) + effects**3 / 10
    steps = min(effects, 20 + 10 * strata)  # of Lanczos, if the strata cross the clusters
    iterative = 4e6 + response.n * (10 * min(steps, 500) + 100 * border)
    return dense < iterative and cells * effects <= MOST_DENSE_ENTRIES / 4


def _nested_chain(effects: Effects) -> list[int]:
    terms = effects.terms
    candidates = [k for k, term in enumerate(terms) if term.law.independent_levels]
    candidates.sort(key=lambda k: -terms[k].law.levels)
    chains: list[list[int]] = []
    for k in candidates:
        inside = [c for c in chains if terms[c[-1]].parents_in(terms[k]) is not None]
        chains.append([*max(inside, key=lambda c: _size(effects, c), default=[]), k])
    return max(chains, key=lambda chain: _size(effects, chain), default=[])


def _size(effects: Effects, chain: list[int]) -> int:
    return sum(effects.laws[k].levels * effects.laws[k].width for k in chain)


def _refuse_if_large(effects: Effects, dense_rows: int) -> None:
    if effects.size > MOST_DENSE_EFFECTS or effects.size * dense_rows > MOST_DENSE_ENTRIES:
        names = ", ".join(term.name for term in effects.terms)
        raise ValueError(
            f"In this model the {effects.size:,} effects of {names} need a dense matrix. The limit "
            f"is {MOST_DENSE_EFFECTS:,} effects, and for a Cox model {MOST_DENSE_ENTRIES:,} rows × "
            "effects. Nested terms have no limit, except with exact or marginal ties."
        )
