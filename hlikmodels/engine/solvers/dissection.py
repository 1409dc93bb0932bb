"""George's nested dissection: cut a graph into pieces, then cut each piece, and so on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from hlikmodels._arrays import Segments, dense_rank
from hlikmodels._typing import Bools, Floats, Ints

_SWEEPS = 6  # breadth-first searches, each of which offers a cut


@dataclass(frozen=True)
class Dissection:
    """A tree of cuts, in which two neighbouring nodes always lie on one path from the root.

    `pieces` has a row for each depth, which numbers the piece that holds each node; −1 once the
    node has been cut out. No two nodes on a path have the same *slot*, and deeper ones have
    higher slots, so a row of an inverse Cholesky factor needs only one number for each slot.
    """

    pieces: list[Ints]
    slots: Ints
    bounds: Ints  # of each depth's slots

    @property
    def width(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def order(self) -> Ints:
        """The nodes in the order of elimination: deep cuts first, and each cut's together."""
        depths = np.searchsorted(self.bounds, self.slots, "right") - 1
        cuts = np.array(self.pieces)[depths, np.arange(len(depths))]
        return np.lexsort((-self.slots, cuts, -depths))


def dissect(graph: csr_array, hubs: Bools, widest: float) -> Dissection | None:
    """Cut out the `hubs` of a symmetric graph first; give up if the slots exceed `widest`."""
    size = len(hubs)
    left, slots, bounds = np.arange(size), np.empty(size, np.intp), [0]
    pieces: list[Ints] = []
    while len(left):
        if hubs.any() and not pieces:
            piece, cut = np.zeros(size, np.intp), hubs
        else:
            piece = connected_components(graph, directed=False)[1]
            cut = _separators(graph, piece)
        pieces.append(np.full(size, -1))
        pieces[-1][left] = piece
        counts = np.bincount(piece[cut])
        members = left[cut][np.argsort(piece[cut], kind="stable")]
        slots[members] = (
            bounds[-1] + np.arange(len(members)) - Segments(counts).starts.repeat(counts)
        )
        bounds.append(bounds[-1] + counts.max())
        if bounds[-1] > widest:
            return None
        left, graph = left[~cut], graph[~cut][:, ~cut]
    return Dissection(pieces, slots, np.array(bounds))


def _separators(graph: csr_array, piece: Ints) -> Bools:
    """Mark in each piece a few nodes that part it fairly evenly, or the whole of a clique."""
    edges, least = graph.tocoo(), np.full(piece.max() + 1, np.inf)
    # The first sweep starts from a node with few neighbours, and each later one far from all.
    remoteness, marked = -np.diff(graph.indptr), np.ones(len(piece), bool)
    for sweep in range(_SWEEPS):
        ends = _best(-remoteness, piece)
        distance = dijkstra(graph, indices=ends, unweighted=True, min_only=True).astype(np.intp)
        remoteness = np.minimum(remoteness, distance) if sweep else distance
        if not sweep:
            least[np.bincount(piece, distance > 1) == 0] = 0
        leads_on = np.zeros(len(piece), bool)
        leads_on[edges.row[distance[edges.col] > distance[edges.row]]] = True
        cut, costs = _cheapest_shell(piece, distance, leads_on)
        marked, least = np.where((costs < least)[piece], cut, marked), np.minimum(costs, least)
    return marked


def _cheapest_shell(piece: Ints, distance: Ints, leads_on: Bools) -> tuple[Bools, Floats]:
    """Choose in each piece the nodes at one distance that lead further; also return the costs."""
    reach = distance.max() + 1
    keys, shell = dense_rank(piece.astype(np.intp) * reach + distance)
    owner, sizes = keys // reach, np.bincount(shell, leads_on)
    nearer = Segments(np.bincount(owner)).cumsum(np.bincount(shell).astype(float)) - sizes
    further = np.bincount(piece)[owner] - nearer - sizes
    costs = np.where(sizes > 0, sizes / (np.minimum(nearer, further) + 0.5) ** 2, np.inf)
    chosen = _best(costs, owner)
    return leads_on & (shell == chosen[piece]), costs[chosen]


def _best(costs: Ints, groups: Ints) -> Ints:
    """Return the position of the least cost in each group."""
    return np.lexsort((costs, groups))[Segments(np.bincount(groups)).starts]
