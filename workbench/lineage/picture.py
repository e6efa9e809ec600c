"""What `lineage` returns: a graph that displays as an image."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx

from workbench.displayable import Displayable
from workbench.lineage import folding

if TYPE_CHECKING:
    from workbench.lineage.catalog import Catalog

type NodeKey = str | tuple[str, str]  # unique_id, or (unique_id, column)
type Attributes = dict[str, Any]  # of a networkx node or edge


@dataclass(repr=False, eq=False)
class Lineage(Displayable):
    """`graph` is keyed by `NodeKey`. Its edges point downstream."""

    _view = "lineage"

    graph: nx.DiGraph
    catalog: Catalog
    selection: NodeKey | None = None  # the node last clicked in the explorer

    def fold_graph(self, unfolded: Collection[str] = ()) -> nx.DiGraph:
        """Return the graph as it is drawn, with the directories in `unfolded` expanded."""
        is_large = len(self.graph) > folding.MAX_NODES
        return folding.fold_graph(self.graph, unfolded) if is_large else self.graph

    @cached_property
    def svg(self) -> str:
        return self._import_view().render_svg(self.fold_graph())

    def save(self, path: str | Path, fold: bool = True) -> Path:
        """Write the format that the suffix of `path` names. GraphML is never folded."""
        return self._import_view().save_graph(self, Path(path).expanduser(), fold)

    def _repr_svg_(self) -> str:
        return self.svg

    def __str__(self) -> str:
        return self._import_view().render_full_text(self)
