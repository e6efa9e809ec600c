"""Collapses a large lineage graph by directory, so that it can be drawn."""

from collections import Counter
from collections.abc import Collection, Hashable
from itertools import accumulate

import networkx as nx

MAX_NODES = 400  # a larger graph is fold_graph
_MAX_DIRECTORIES = 120


def _assign_groups(graph: nx.DiGraph, unfolded: Collection[str]) -> dict[Hashable, Hashable]:
    """Map each node to the directory that it is folded into, or else to itself."""
    paths = {
        key: list(accumulate(f"{part}/" for part in directory.split("/")))
        for key, directory in graph.nodes(data="folder")
    }
    sizes = Counter(directory for path in paths.values() for directory in path)
    # Descend while there are few directories, or while one holds most of the graph.
    for depth in range(max(map(len, paths.values()))):
        level = Counter(path[: depth + 1][-1] for path in paths.values())
        deeper = {path[: depth + 2][-1] for path in paths.values()}
        if len(deeper) > _MAX_DIRECTORIES and max(level.values()) <= len(graph) / 2:
            break

    def find_group(key: Hashable) -> Hashable:
        for directory in paths[key][depth:] or paths[key][-1:]:
            if directory not in unfolded and sizes[directory] > 1:
                return directory
            if sizes[directory] <= MAX_NODES:  # a larger one opens into its subdirectories
                break
        return key

    return {key: find_group(key) for key in graph}


def fold_graph(graph: nx.DiGraph, unfolded: Collection[str] = ()) -> nx.DiGraph:
    groups = _assign_groups(graph, unfolded)
    result = nx.DiGraph()
    for key, data in graph.nodes(data=True):
        if groups[key] == key:
            result.add_node(key, **data)
        else:
            result.add_node(groups[key], name=groups[key], kind="folder", layer=data["layer"])
            result.nodes[groups[key]].setdefault("members", []).append(key)
    for parent, child, data in graph.edges(data=True):
        ends = groups[parent], groups[child]
        if ends[0] != ends[1] and (data.get("streaming") or not result.has_edge(*ends)):
            result.add_edge(*ends, **data)
    return result
