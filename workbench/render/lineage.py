"""Views of a lineage graph: text, images and files."""

from pathlib import Path

import networkx as nx

from workbench.errors import WorkbenchError
from workbench.lineage.flow import sort_topologically
from workbench.lineage.picture import Attributes, Lineage
from workbench.render import graphs, render_text

_SUFFIXES = (".svg", ".pdf", ".png", ".mmd", ".mermaid", ".graphml")
_MAX_LINES = 60
_LEGEND = {"streaming": "Dashed orange edges stream.", "indirect": "Dotted edges are indirect."}


def format_label(data: Attributes) -> str:
    return f"{data['name']}.{data['column']}" if "column" in data else data["name"]


def render_full_text(lineage: Lineage) -> str:
    """List each node in topological order, with its parents under it."""
    graph = lineage.graph
    lines = [f"{len(graph)} nodes, {graph.number_of_edges()} edges"]
    for key in sort_topologically(graph):
        data = graph.nodes[key]
        warning = f"  (unknown: {data['unknown']})" if data.get("unknown") else ""
        lines.append(format_label(data) + warning)
        for parent, edge in graph.pred[key].items():
            note = edge.get("expression") or "streaming" * edge["streaming"]
            lines.append(f"  ← {format_label(graph.nodes[parent])}" + f"  [{note}]" * bool(note))
    return "\n".join(lines)


@render_text.register
def _render_truncated_text(lineage: Lineage) -> str:
    lines = render_full_text(lineage).splitlines()
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES:] = [f"... and {len(lines) - _MAX_LINES} more lines: print() shows all."]
    return "\n".join(lines)


def _describe_folding(visible: nx.DiGraph) -> str:
    sizes = [len(members) for _, members in visible.nodes(data="members", default=())]
    folded, total = sum(sizes), sum(sizes) + sizes.count(0)
    return f"{folded} of {total} nodes are folded by folder." if folded else ""


def format_caption(visible: nx.DiGraph) -> str:
    legend = [text for key, text in _LEGEND.items() if any(e[2] for e in visible.edges(data=key))]
    return " ".join([_describe_folding(visible), *legend]).strip()


def render_image(visible: nx.DiGraph, image_format: str = "svg") -> bytes:
    return graphs.run_graphviz(graphs.render_dot(visible, format_caption(visible)), image_format)


def render_svg(visible: nx.DiGraph) -> str:
    document = render_image(visible).decode()
    return document[document.index("<svg") :]


def save_graph(lineage: Lineage, path: Path, fold: bool) -> Path:
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise WorkbenchError(f"Cannot save {path.name}. End its name in {', '.join(_SUFFIXES)}.")
    visible = lineage.fold_graph() if fold else lineage.graph
    if suffix == ".graphml":
        content = graphs.render_graphml(lineage.graph).encode()
    elif suffix in (".mmd", ".mermaid"):
        content = graphs.render_mermaid(visible, _describe_folding(visible)).encode()
    else:
        content = render_image(visible, suffix[1:])
    try:
        path.write_bytes(content)
    except OSError as error:
        raise WorkbenchError(f"Cannot write {path}: {error.strerror}.") from None
    return path
