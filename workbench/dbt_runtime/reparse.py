"""Applies edits to models and their YAML at a cost that does not grow with the project.

It runs dbt's own parsers on the touched models alone. Anything with wider effects raises
`NeedsDbt`, and dbt's partial parser takes over.
"""

import os
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import networkx as nx
from dbt.contracts.files import FilePath, ParseFileType, SchemaSourceFile
from dbt.parser.common import YamlBlock
from dbt.parser.manifest import ManifestLoader, process_node
from dbt.parser.models import ModelParser
from dbt.parser.read_files import generate_dbt_ignore_spec, load_source_file
from dbt.parser.schemas import ModelPatchParser, SchemaParser
from dbt.parser.search import FileBlock

from workbench.dbt_runtime.files import strip_jinja_suffix
from workbench.dbt_runtime.manifests import fork_manifest
from workbench.dbt_runtime.parsing import has_revived_tests

_FILE_TYPES = {
    ".sql": ParseFileType.Model,
    ".yml": ParseFileType.Schema,
    ".yaml": ParseFileType.Schema,
}
# Keys of a model's YAML entry that define other nodes.
_WIDE_KEYS = {"versions", "semantic_model", "metrics", "time_spine"}


class FullParseRequiredError(Exception):
    pass


def reparse_files(config: Any, manifest: Any, graph: nx.DiGraph, paths: set[str]) -> Any:
    """The manifest after these files changed. Updates `graph`; a failure changes nothing."""
    edit = _ManifestUpdate(config, manifest, graph)
    for path in paths:
        edit.read_file(Path(path))
    edit.parse_models()
    edit.check_effects()
    edit.update_graph()
    return edit.manifest


def _require_local_effect(condition: Any) -> None:
    if not condition:
        raise FullParseRequiredError


def _may_warn(model: Any, nodes: Any) -> bool:
    """dbt checks these against their neighbours, and has warnings for them."""
    related = [model, *(nodes[key] for key in model.depends_on.nodes if key in nodes)]
    return model.config.incremental_strategy == "microbatch" or any(
        getattr(node, "deprecation_date", None) for node in related
    )


def _get_model_entries(file: Any) -> dict[str, Any]:
    models = (file.dfy.get("models") or []) if file else []
    entries = {entry["name"]: entry for entry in models}
    _require_local_effect(len(entries) == len(models))
    return entries


def _get_other_sections(file: Any) -> dict[str, Any]:
    return {k: v for k, v in (file.dfy if file else {}).items() if k not in ("version", "models")}


class _ManifestUpdate:
    def __init__(self, config: Any, before: Any, graph: nx.DiGraph) -> None:
        self.config, self.before, self.graph = config, before, graph
        self.manifest = manifest = fork_manifest(before)
        manifest.files, manifest.env_vars = dict(before.files), dict(before.env_vars)
        manifest.disabled = {key: list(nodes) for key, nodes in before.disabled.items()}
        manifest._ref_lookup = copy(before.ref_lookup)
        manifest._ref_lookup.storage = dict(before.ref_lookup.storage)
        self.sql_files: dict[str, list[Any]] = {}  # by the name of each touched model
        self.described: set[str] = set()  # models whose YAML entry changed
        self.removed: set[str] = set()
        self.parsed: list[Any] = []

    def read_file(self, path: Path) -> None:
        plain = strip_jinja_suffix(path) if self.config.args.allow_jinja_file_extensions else path
        _require_local_effect(plain.suffix == ".sql" or path.suffix in _FILE_TYPES)
        location = self._build_file_path(path)
        file_id = f"{self.config.project_name}://{location.original_file_path}"
        old, new = self.before.files.get(file_id), None
        if path.exists():
            location.modification_time = path.stat().st_mtime
            new = load_source_file(
                location, _FILE_TYPES[plain.suffix], self.config.project_name, {}
            )
        if old and new and old.contents == new.contents:  # dbt's checksum ignores whitespace.
            return
        self.manifest.files.pop(file_id, None)
        if plain.suffix == ".sql":
            self.sql_files.setdefault(plain.stem, []).extend([new] if new else [])
            return
        _require_local_effect(_get_other_sections(old) == _get_other_sections(new))
        was, now = _get_model_entries(old), _get_model_entries(new)
        changed = {name for name in was | now if was.get(name) != now.get(name)}
        _require_local_effect(not any(_WIDE_KEYS & was.get(name, {}).keys() for name in changed))
        self.described |= changed
        if new and old:
            new = replace(
                old, path=location, checksum=new.checksum, contents=new.contents, dfy=new.dfy
            )
        if new:
            self.manifest.files[file_id] = new

    def _build_file_path(self, path: Path) -> FilePath:
        config, root = self.config, self.config.project_root
        directories = [f for f in config.all_source_paths if path.is_relative_to(Path(root, f))]
        _require_local_effect(len(directories) == 1 and directories[0] in config.model_paths)
        ignored = generate_dbt_ignore_spec(root)
        _require_local_effect(not (ignored and ignored.match_file(os.path.relpath(path, root))))
        return FilePath(
            directories[0], str(path.relative_to(Path(root, directories[0]))), 0.0, root
        )

    def parse_models(self) -> None:
        names = self.sql_files.keys() | self.described
        files = [file for name in names for file in self._remove_model(name)]
        parser = ModelParser(self.config, self.manifest, self.config)
        for file in files:
            self.manifest.files[file.file_id] = file
            parser.parse_file(FileBlock(file))
            _require_local_effect(file.nodes[0] in self.manifest.nodes)
            self.parsed.append(node := self.manifest.nodes[file.nodes[0]])
            self.manifest.ref_lookup.add_node(node)
        for name in names:
            self._apply_yaml_entry(name)
        for node in self.parsed:
            process_node(self.config, self.manifest, node)

    def _remove_model(self, name: str) -> list[Any]:
        """Forget a model, and return its file if it still has one."""
        project = self.config.project_name
        unique_id = f"model.{project}.{name}"
        namesakes = self.manifest.ref_lookup.storage.pop(name, {project: unique_id})
        _require_local_effect(
            namesakes == {project: unique_id} and unique_id not in self.before.disabled
        )
        files = self.sql_files.get(name, [])
        if old := self.manifest.nodes.pop(unique_id, None):
            self.removed.add(unique_id)
            if kept := self.manifest.files.get(old.file_id):
                files = [*files, load_source_file(kept.path, kept.parse_file_type, project, {})]
        _require_local_effect(len(files) <= 1)
        return files

    def _apply_yaml_entry(self, name: str) -> None:
        """Apply the model's YAML entry. Its tests are parsed again only if the entry changed."""
        unique_id = f"model.{self.config.project_name}.{name}"
        old = self.before.nodes.get(unique_id)
        new_tests = name in self.described or old is None
        found = [
            (file, entry)
            for file in self.manifest.files.values()
            if type(file) is SchemaSourceFile
            for entry in file.dfy.get("models") or ()
            if entry["name"] == name
        ]
        if old and old.patch_path:
            self._forget_entry(self.before.files[old.patch_path], old, new_tests)
        if not found:
            return
        file, entry = found[0]
        _require_local_effect(len(found) == 1 and unique_id in self.manifest.nodes)
        _require_local_effect(not _WIDE_KEYS & entry.keys())
        _require_local_effect(file.project_name == self.config.project_name)
        file = self._copy_file(file.file_id)
        _require_local_effect(not (new_tests and file.get_tests("models", name)))
        parser = SchemaParser(self.config, self.manifest, self.config)
        block, section = FileBlock(file), {"models": [deepcopy(entry)]}
        if new_tests:
            parser.parse_file(block, section)
            self.parsed += [self.manifest.nodes.get(key) for key in file.get_tests("models", name)]
            _require_local_effect(all(self.parsed))
        else:
            ModelPatchParser(parser, YamlBlock.from_file_block(block, section), "models").parse()
        tests = [self.manifest.nodes.get(key) for key in file.get_tests("models", name)]
        _require_local_effect(all(tests))
        model = self.manifest.nodes[unique_id]
        model.primary_key = sorted(model.infer_primary_key(tests))

    def _forget_entry(self, was: Any, model: Any, with_tests: bool) -> None:
        if with_tests:
            for key in was.get_tests("models", model.name):
                _require_local_effect(self.manifest.nodes.pop(key, None))
                self.removed.add(key)
        if was.file_id in self.manifest.files:
            file = self._copy_file(was.file_id)
            file.ndp = [key for key in file.ndp if key != model.unique_id]
            if with_tests:
                file.remove_tests("models", model.name)
                file.delete_from_unrendered_configs("models", model.name)

    def _copy_file(self, file_id: str) -> Any:
        file = self.manifest.files[file_id] = copy(self.manifest.files[file_id])
        file.ndp = list(file.ndp)
        file.data_tests = {key: dict(value) for key, value in file.data_tests.items()}
        file.unrendered_configs = {k: dict(v) for k, v in file.unrendered_configs.items()}
        return file

    def check_effects(self) -> None:
        """Make sure that nothing outside the parsed nodes has to change."""
        nodes = self.manifest.nodes
        for key in self.removed - nodes.keys():
            _require_local_effect(self.removed.issuperset(self.graph.succ[key]))
        for node in self.parsed:
            old = self.before.nodes.get(node.unique_id)
            _require_local_effect(node.config.enabled and " " not in node.name)
            _require_local_effect(not node.metrics and not node.functions)
            if node.relation_name and not (old and old.relation_name == node.relation_name):
                _require_local_effect(
                    sum(n.relation_name == node.relation_name for n in nodes.values()) == 1
                )
                _require_local_effect(
                    not old or all(key in nodes for key in self.graph.succ[node.unique_id])
                )
            if node.resource_type == "model":
                _require_local_effect(
                    not old or (old.access, old.group) == (node.access, node.group)
                )
                _require_local_effect(not _may_warn(node, nodes))
                _require_local_effect(old or not has_revived_tests(self.manifest))
        loader = object.__new__(ManifestLoader)
        loader.root_project, loader.manifest = self.config, fork_manifest(self.manifest)
        loader.manifest.nodes = {node.unique_id: node for node in self.parsed}
        loader.check_valid_group_config()
        loader.check_valid_access_property()
        loader._backfill_direct_parents()

    def update_graph(self) -> None:
        graph = self.graph
        parents = {node.unique_id: set(node.depends_on_nodes) for node in self.parsed}
        for key, new_parents in parents.items():
            if key not in graph or new_parents != set(graph.pred[key]):
                self._require_no_cycle(key)
        graph.remove_nodes_from(self.removed - parents.keys())
        graph.add_nodes_from(parents)
        for key, new_parents in parents.items():
            graph.remove_edges_from(
                [(old, key) for old in graph.pred[key] if old not in new_parents]
            )
            graph.add_edges_from((parent, key) for parent in new_parents)

    def _require_no_cycle(self, start: str) -> None:
        seen: set[str] = set()
        pending = [start]
        while pending:
            node = self.manifest.nodes.get(pending.pop())
            parents = set(node.depends_on_nodes) if node else set()
            _require_local_effect(start not in parents)
            pending += parents - seen
            seen |= parents
