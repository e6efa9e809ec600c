"""dbt's own parser, starting from the manifest in memory where there is one."""

import threading
from contextlib import suppress
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import Any

from dbt.artifacts.resources import FileHash
from dbt.compilation import Linker
from dbt.contracts.graph.manifest import Manifest
from dbt.exceptions import GraphDependencyNotFoundError
from dbt.parser.manifest import ManifestLoader, _check_manifest
from networkx import DiGraph, is_directed_acyclic_graph


class _Loader(ManifestLoader):
    def __init__(self, config: Any, adapter: Any, kept: Any, partial: bool) -> None:
        self._kept, self._partial = kept, partial
        hook = adapter.connections.set_query_header
        super().__init__(config, config.load_dependencies(), macro_hook=hook)

    def read_manifest_for_partial_parse(self) -> Any:
        if not self._partial:
            return None
        if self._kept is not None:
            return self._kept if self.is_partial_parsable(self._kept)[0] else None
        saved = super().read_manifest_for_partial_parse()
        # One that came along with a moved or copied project still points at the old folder.
        name, root = self.root_project.project_name, self.root_project.project_root
        files = saved.files.values() if saved else ()
        moved = any(f.project_name == name and f.path.project_root != root for f in files)
        for file in files:
            with suppress(OSError):
                if Path(file.path.full_path).stat().st_mtime != file.path.modification_time:
                    _mark_changed(file)
        return None if moved else saved

    def write_manifest_for_partial_parse(self) -> None:
        # The file only has to be a close starting point for the next process.
        if self._kept is None or not self.partially_parsing:
            super().write_manifest_for_partial_parse()


class _Linker(Linker):
    def find_cycles(self) -> Any:
        return None if is_directed_acyclic_graph(self.graph) else super().find_cycles()


def parse_project(
    config: Any, adapter: Any, kept: Any, changed: set[str]
) -> tuple[Manifest, DiGraph]:
    """The project's manifest and graph. Uses up `kept`, even if it fails."""
    if config.args.partial_parse:
        try:
            manifest, graph = _load_manifest(
                config, adapter, kept and _reset_parse_state(kept, changed), True
            )
            if not has_revived_tests(manifest):
                return manifest, graph
        except GraphDependencyNotFoundError:
            pass  # A partial parse misses the readers of a model that was just disabled.
    return _load_manifest(config, adapter, None, False)


def has_revived_tests(manifest: Manifest) -> bool:
    """dbt disables a test on a missing model, and a partial parse never enables it again."""
    nodes = chain(manifest.nodes.values(), *manifest.disabled.values())
    return any(
        node.resource_type == "test"
        and "enabled" not in node.unrendered_config
        and all(ref.name in manifest.ref_lookup.storage for ref in node.refs)
        and all(".".join(names) in manifest.source_lookup.storage for names in node.sources)
        for node in nodes
        if not node.config.enabled
    )


def _load_manifest(config: Any, adapter: Any, kept: Any, partial: bool) -> tuple[Manifest, DiGraph]:
    loader = _Loader(config, adapter, kept, partial)
    manifest = loader.load()
    _check_manifest(manifest, config)
    loader.save_macros_to_adapter(adapter)
    manifest.build_group_map()
    # dbt makes these on first use, which each fork of the manifest would do again.
    manifest.ref_lookup, manifest.source_lookup  # noqa: B018
    manifest._lock = threading.Lock()
    linker = _Linker()
    linker.link_graph(manifest)
    return manifest, linker.graph


def _mark_changed(file: Any) -> None:
    """dbt's checksum ignores whitespace, which matters in a string, a comment or YAML."""
    if file.parse_file_type != "seed":
        file.checksum = FileHash.from_contents("")
        file.path.modification_time = 0.0  # dbt would not read YAML whose time is unchanged


def _reset_parse_state(kept: Any, changed: set[str]) -> Manifest:
    """Drop the lookups and parse state that a round trip through dbt's file would."""
    for file in kept.files.values():
        if hasattr(file, "pp_dict"):
            file.pp_dict = file.pp_test_index = None
        if file.path.full_path in changed:
            _mark_changed(file)
    public = {f.name: getattr(kept, f.name) for f in fields(kept) if not f.name.startswith("_")}
    copies = {name: dict(value) for name, value in public.items() if isinstance(value, dict)}
    return Manifest(**public | copies | {"source_patches": {}})
