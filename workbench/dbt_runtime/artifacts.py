"""Writes `manifest.json` from cached JSON, so that only the nodes that changed are serialized."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from dbt.utils import JSONEncoder

from workbench.atomic_write import write_atomically
from workbench.dbt_runtime.manifests import NodeCache, fork_manifest

_CACHED_SECTIONS = (
    *("nodes", "sources", "macros", "docs", "exposures", "functions", "metrics"),
    *("semantic_models", "saved_queries", "unit_tests"),
)
_EDGE_MAPS = ("parent_map", "child_map")
_ENCODER = JSONEncoder(separators=(",", ":"))


class ManifestWriter:
    def __init__(self, target_path: Path) -> None:
        self._path = target_path / "manifest.json"
        self._get_json = NodeCache(_serialize_member)
        self._edges: list[Any] = []
        self._edge_maps_json = b""

    def write(self, manifest: Any, graph: Any) -> None:
        """`graph` is the linked networkx graph of `manifest`."""
        write_atomically(self._path, b"".join(self._list_parts(manifest, graph)))

    def _list_parts(self, manifest: Any, graph: Any) -> Iterator[bytes]:
        yield _serialize_other_sections(manifest)[:-1]
        yield self._get_edge_maps_json(manifest, graph)
        for section in _CACHED_SECTIONS:
            yield f',"{section}":{{'.encode()
            yield b",".join(map(self._get_json, getattr(manifest, section).values()))
            yield b"}"
        yield b"}"

    def _get_edge_maps_json(self, manifest: Any, graph: Any) -> bytes:
        parents = graph._pred  # The public view costs several times more to iterate.
        edges = [[*manifest.nodes], [*parents], [*chain.from_iterable(parents.values())]]
        edges.append([*map(len, parents.values())])
        if edges != self._edges:
            (copy := fork_manifest(manifest)).build_parent_and_child_maps()
            maps = _ENCODER.encode({name: getattr(copy, name) for name in _EDGE_MAPS})
            self._edges, self._edge_maps_json = edges, f",{maps[1:-1]}".encode()
        return self._edge_maps_json


def _serialize_member(node: Any) -> bytes:
    # As `to_resource` gives, without its round trip through a dict.
    resource = object.__new__(node.resource_class())
    vars(resource).update(vars(node))
    fields = resource.to_dict(omit_none=False, context={"artifact": True})
    return f"{json.dumps(node.unique_id)}:{_ENCODER.encode(fields)}".encode()


def _serialize_other_sections(manifest: Any) -> bytes:
    rest = fork_manifest(manifest)
    if rest.groups:
        rest.build_group_map()
    vars(rest).update({name: {} for name in (*_CACHED_SECTIONS, *_EDGE_MAPS)})
    for method in ("build_parent_and_child_maps", "build_group_map", "fill_tracking_metadata"):
        setattr(rest, method, lambda: None)
    document = rest.writable_manifest().to_dict(omit_none=False, context={"artifact": True})
    for name in (*_CACHED_SECTIONS, *_EDGE_MAPS):
        del document[name]
    return _ENCODER.encode(document).encode()
