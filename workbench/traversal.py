"""The one graph walk."""

from collections.abc import Callable, Hashable, Iterable


def find_reachable[T: Hashable](
    start: Iterable[T], get_neighbors: Callable[[T], Iterable[T]], max_depth: int | None = None
) -> set[T]:
    """`start`, and all that is at most `max_depth` steps from it.

    The graph is implicit, so a walk costs only what it visits, and does not import networkx.
    """
    reached, depth = set(start), 0
    frontier = set(reached)
    while frontier and depth != max_depth:
        frontier = {neighbor for node in frontier for neighbor in get_neighbors(node)} - reached
        reached |= frontier
        depth += 1
    return reached
