"""A lineage graph as Graphviz, Mermaid or GraphML. Names only appear as escaped text."""

import os
import re
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path

import networkx as nx

from workbench.errors import WorkbenchError
from workbench.lineage.picture import Attributes
from workbench.wording import format_count

_MAX_LINE_LENGTH = 24
_MAX_THICK_EDGES = 150  # with more, edges are thinner and ranks are further apart
_MAX_CURVED_EDGES = 600  # with more, Graphviz draws straight lines and iterates less
# Boxes are opaque and lines are mid-tones, so that one image suits light and dark themes.
_TEXT, _MUTED_TEXT, _LINE, _STREAM = "#1c2430", "#4b5563", "#7d8590", "#e8710a"
_PASS, _WARN, _FAIL = "#166534", "#92400e", "#b91c1c"
_FONT = "Verdana,DejaVu Sans,sans-serif"  # equal metrics, so that text fits in any browser
_LAYER_COLORS = {
    "source": "#d3f0d9",
    "seed": "#d3f0d9",
    "staging": "#d6e9fb",
    "intermediate": "#e6dffa",
    "marts": "#fdeab8",
    "exposure": "#fbdbe7",
}
_TEST_ICONS = {
    "pass": ("✓", _PASS),
    "warn": ("!", _WARN),
    "not run": ("○", _MUTED_TEXT),
    "skipped": ("○", _MUTED_TEXT),
}
_stderr_lock = threading.Lock()


def _list_detail_lines(data: Attributes) -> list[tuple[str, str]]:
    """Return the text and color of each line under a node's name."""
    if data["kind"] == "folder":
        return [(f"{len(data['members'])} folded", _MUTED_TEXT)]
    if "column" in data:
        texts = [(data["name"], _MUTED_TEXT), (data["expression"], _TEXT)]
        texts.append((data["unknown"] and f"unknown: {data['unknown']}", _FAIL))
        wrap = textwrap.TextWrapper(32, max_lines=6, placeholder=" …").wrap
        return [(line, color) for text, color in texts for line in wrap(text)]
    storage = list(filter(None, [data["materialization"], data["engine"]]))
    # Narrow boxes let a chain of models fit a notebook's width at a readable size.
    is_short = len("".join(storage)) < _MAX_LINE_LENGTH
    lines = [(text, _MUTED_TEXT) for text in ([" · ".join(storage)] if is_short else storage)]
    if data["status"] in ("error", "runtime error", "skipped"):
        lines.append((f"last run: {data['status']}", _FAIL))
    if test_count := data["tests"]:
        icon, color = _TEST_ICONS.get(data["tests_status"], ("✗", _FAIL))
        lines.append((f"{icon} {format_count(test_count, 'test')}", color))
    return lines


def _replace_control_characters(text: str) -> str:
    return re.sub("[\x00-\x1f\x7f\ufffe\uffff]", " ", text) or " "


def _escape_dot(text: str) -> str:
    # Graphviz expands escapes such as \N even in HTML labels.
    return escape(_replace_control_characters(text)).replace("\\", "\\\\").replace("]", "&#93;")


def _escape_mermaid(text: str) -> str:
    return re.sub(r"[^\w .·/-]", lambda m: f"#{ord(m[0])};", _replace_control_characters(text))


def render_dot(graph: nx.DiGraph, caption: str = "") -> str:
    """The node at index i has the id `n<i>`, and an edge has `n<from>-n<to>`."""
    ids = {key: f"n{index}" for index, key in enumerate(graph)}
    edge_count = graph.number_of_edges()
    source = [
        "digraph lineage { rankdir=LR bgcolor=transparent nodesep=0.22 ranksep=0.45 pad=0.1",
        "nslimit=0.2 nslimit1=0.2 mclimit=0.05 splines=line" * (edge_count > _MAX_CURVED_EDGES),
        f'fontname="{_FONT}" fontsize=10 fontcolor="{_LINE}" labeljust=l',
        f"label=<{_escape_dot(caption)}>" if caption else "",
        f'node [shape=box style="rounded,filled" fontname="{_FONT}" fontsize=10 color="{_LINE}"]',
        f'edge [color="{_LINE}" arrowsize=0.7]',
        "ranksep=1.5 edge [penwidth=0.5]" * (edge_count > _MAX_THICK_EDGES),
    ]
    for key, data in graph.nodes(data=True):
        title = _escape_dot(data.get("column", data["name"]))
        label = f'<font color="{_TEXT}" point-size="12"><b>{title}</b></font>' + "".join(
            f'<br/><font color="{color}">{_escape_dot(line)}</font>'
            for line, color in _list_detail_lines(data)
        )
        style = f'fillcolor="{_LAYER_COLORS.get(data["layer"], "#e9ecef")}"'
        style += " shape=folder style=filled" * (data["kind"] == "folder")
        source.append(f"{ids[key]} [id={ids[key]} {style} label=<{label}>]")
    for parent, child, data in graph.edges(data=True):
        style = f'color="{_STREAM}" style=dashed penwidth=2' * data.get("streaming", False)
        style += " style=dotted arrowhead=empty" * data.get("indirect", False)
        source.append(f'{ids[parent]} -> {ids[child]} [id="{ids[parent]}-{ids[child]}" {style}]')
    return "\n".join([*source, "}"])


def run_graphviz(source: str, image_format: str) -> bytes:
    try:
        import pygraphviz
    except ImportError as error:
        raise WorkbenchError(
            f"Graphviz could not be loaded: {error}. On Debian or Ubuntu, install "
            "libglib2.0-0, libx11-6, libxext6 and libxrender1."
        ) from None
    # A bitmap can be 32,767 pixels on a side at most.
    options = "-Gdpi=192 -Gsize=80,80" if image_format == "png" else ""
    with _suppress_stderr():
        return pygraphviz.AGraph(string=source).draw(format=image_format, prog="dot", args=options)


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """The bundled Fontconfig warns on file descriptor 2 about the system's newer settings."""
    # Without the lock, a second thread would save the null device, and restore that.
    with _stderr_lock, os.fdopen(os.dup(2), "wb") as original, Path(os.devnull).open("wb") as null:
        try:
            os.dup2(null.fileno(), 2)
            yield
        finally:
            os.dup2(original.fileno(), 2)


def render_mermaid(graph: nx.DiGraph, caption: str = "") -> str:
    ids = {key: f"n{index}" for index, key in enumerate(graph)}
    source = ["flowchart LR", *([f"%% {caption}"] if caption else [])]
    for key, data in graph.nodes(data=True):
        lines = [data.get("column", data["name"]), *(line for line, _ in _list_detail_lines(data))]
        source.append(f'{ids[key]}["{"<br/>".join(map(_escape_mermaid, lines))}"]')
    for parent, child, data in graph.edges(data=True):
        arrow = "==>" if data.get("streaming") else "-.->" if data.get("indirect") else "-->"
        source.append(f"{ids[parent]} {arrow} {ids[child]}")
    return "\n    ".join(source) + "\n"


def render_graphml(graph: nx.DiGraph) -> str:
    def to_scalars(data: Attributes) -> Attributes:
        return {
            name: v if isinstance(v, int | float) else _replace_control_characters(str(v))
            for name, v in data.items()
            if v not in (None, "")
        }

    ids = {key: key if isinstance(key, str) else ".".join(key) for key in graph}
    copy = nx.DiGraph()
    copy.add_nodes_from((ids[key], to_scalars(data)) for key, data in graph.nodes(data=True))
    copy.add_edges_from((ids[a], ids[b], to_scalars(d)) for a, b, d in graph.edges(data=True))
    return "\n".join(nx.generate_graphml(copy))
