"""The lineage explorer. The browser asks and Python answers, so no image is kept as state."""

from pathlib import Path
from typing import Any

import anywidget
import networkx as nx

from workbench.clickhouse.preview import preview_relation
from workbench.displayable import Sql
from workbench.errors import WorkbenchError
from workbench.lineage.picture import Attributes, Lineage, NodeKey
from workbench.notebook.fallback import display_with_fallback
from workbench.render.lineage import format_caption, render_svg
from workbench.render.markup import render_value
from workbench.render.widgets import render_node_panel

_PREVIEW_ROWS = 5
_MAX_MATCHES = 12


class LineageExplorer(anywidget.AnyWidget):
    """Clicks set `lineage.selection`. Nodes go by their index in the image."""

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")

    def __init__(self, lineage: Lineage) -> None:
        super().__init__()
        self.lineage, self._catalog = lineage, lineage.catalog
        self._displayed = lineage  # or a column's trace
        self._unfolded: set[str] = set()
        self._visible = lineage.fold_graph()
        self._panel_node_id = ""  # the unique_id that the side panel describes
        self.on_msg(self._handle_message)

    def _handle_message(self, _widget: Any, message: dict[str, Any], _buffers: Any) -> None:
        action = getattr(self, message["action"])
        try:
            self.send(action(*message["arguments"]))
        except Exception as error:  # no cell is running that could show it
            self.send({"panel": render_value(error)})

    def draw_graph(self) -> dict[str, Any]:
        self._visible = self._displayed.fold_graph(self._unfolded)
        is_first = self._displayed is self.lineage and not self._unfolded
        svg = self.lineage.svg if is_first else render_svg(self._visible)
        return {"svg": svg, "caption": format_caption(self._visible)}

    def reset_view(self) -> dict[str, Any]:
        self._displayed, self._unfolded, self.lineage.selection = self.lineage, set(), None
        return self.draw_graph() | {"panel": ""}

    def click_node(self, index: int | None) -> dict[str, Any]:
        if index is None:
            self.lineage.selection = None
            return {"highlighted": None, "panel": ""}
        key = list(self._visible)[index]
        if self._visible.nodes[key]["kind"] != "folder":
            return self._select_node(key)
        self._unfolded.add(key)
        members = self._visible.nodes[key]["members"]
        return self.draw_graph() | {"focus": self._find_indexes(set(members))}

    def search_nodes(self, text: str) -> dict[str, Any]:
        has_words = any(map(str.isalnum, text))
        found = self._catalog.search_nodes(text).itertuples() if has_words else ()
        graph_ids = {unique_id for _, unique_id in self.lineage.graph.nodes(data="unique_id")}
        matches = [
            [row.unique_id, row.name, row.matched] for row in found if row.unique_id in graph_ids
        ]
        return {"matches": matches[:_MAX_MATCHES], "text": text}

    def reveal_node(self, unique_id: str) -> dict[str, Any]:
        """Select a node, unfolding its folder if need be."""
        self._displayed, graph = self.lineage, self.lineage.graph
        key = next(key for key, data in graph.nodes(data=True) if data["unique_id"] == unique_id)
        while key not in (visible := self._displayed.fold_graph(self._unfolded)):
            folders = visible.nodes(data="members", default=())
            self._unfolded.update(folder for folder, members in folders if key in members)
        return self.draw_graph() | self._select_node(key) | {"focus": self._find_indexes({key})}

    def trace_column(self, column: str) -> dict[str, Any]:
        self._displayed = self._catalog.build_column_lineage(
            self._panel_node_id, column, downstream=True
        )
        return self.draw_graph() | self._select_node((self._panel_node_id, column))

    def isolate_selection(self) -> dict[str, Any]:
        """Draw the selection's relatives alone: in a large image they lie far apart."""
        if (key := self.lineage.selection) is None:
            return {}
        graph = self._displayed.graph.copy()
        graph.remove_nodes_from(set(graph) - self._find_relatives(key))
        self._displayed = Lineage(graph, self._catalog)
        return self.draw_graph() | self._select_node(key)

    def _find_relatives(self, key: NodeKey) -> set[NodeKey]:
        graph = self._displayed.graph
        return {key} | nx.ancestors(graph, key) | nx.descendants(graph, key)

    def _select_node(self, key: NodeKey) -> dict[str, Any]:
        graph = self._displayed.graph
        self.lineage.selection, self._panel_node_id = key, graph.nodes[key]["unique_id"]
        return {
            "highlighted": self._find_indexes(self._find_relatives(key)),
            "selected": self._find_indexes({key}),
            "panel": self._render_panel(graph.nodes[key]),
        }

    def _find_indexes(self, keys: set[NodeKey]) -> list[int]:
        nodes = enumerate(self._visible.nodes(data="members", default=()))
        return [n for n, (key, members) in nodes if key in keys or keys.intersection(members)]

    def _render_panel(self, data: Attributes) -> str:
        project = self._catalog.project
        node, page = (
            project.find_node(self._panel_node_id),
            self._catalog.describe_node(self._panel_node_id),
        )
        rows = None
        try:
            if isinstance(page.facts["rows"], int):
                relation = project.resolve_relation(node)
                rows = preview_relation(project.warehouse, relation, _PREVIEW_ROWS)
        except WorkbenchError as error:
            rows = str(error)
        return render_node_panel(data, page, Sql(node.raw_code), rows)


def display_explorer(lineage: Lineage) -> None:
    """The explorer where a kernel is running, and the static image everywhere else."""
    image = {"image/svg+xml": lineage.svg, "text/plain": repr(lineage)}
    display_with_fallback(LineageExplorer(lineage), image)
