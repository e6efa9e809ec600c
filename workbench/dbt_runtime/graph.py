"""A typed, read-only view of one parse of a project. Importing this module does not import dbt."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from workbench.dbt_runtime.node import TEST_TYPES, Node
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.sql.text import Relation
from workbench.traversal import find_reachable

_SECTIONS = (
    *("nodes", "sources", "exposures", "unit_tests"),
    *("metrics", "semantic_models", "functions", "saved_queries"),
)
_CREATES_VIEW = re.compile(r"create\s+materialized\s+view", re.I)


@dataclass(frozen=True)
class Macro:
    name: str
    sql: str
    macro_ids: list[str]  # the macros that it calls


@dataclass(frozen=True)
class DocBlock:
    name: str
    package_name: str
    text: str


@dataclass(frozen=True, eq=False)
class ProjectConfig:
    """A new one replaces it whenever vars, the profile or the environment change."""

    name: str
    model_directories: list[Path]
    target_path: Path
    vars: dict[str, Any]  # as the root project sees them, with --vars applied


class ProjectGraph(Mapping[str, Node]):
    """The nodes by unique_id. One that an edit left alone is the same object in the next graph."""

    def __init__(self, manifest: Any, config: ProjectConfig, wrap: Callable[[Any], Node]) -> None:
        self._manifest, self.config, self._wrap = manifest, config, wrap
        self._members = ChainMap(*(getattr(manifest, section) for section in _SECTIONS))

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __getitem__(self, unique_id: str) -> Node:
        return self._wrap(self._members[unique_id])

    def __iter__(self) -> Iterator[str]:
        return (key for section in self._members.maps for key in section)

    def __len__(self) -> int:
        return sum(map(len, self._members.maps))

    def list_nodes(self, *resource_types: str) -> list[Node]:
        prefixes = tuple(f"{resource_type}." for resource_type in resource_types)
        return [self[key] for key in self if key.startswith(prefixes)]

    def find_node(self, name: str) -> Node:
        """By name, `source.table` or unique_id."""
        manifest = self._manifest
        if ids := manifest.ref_lookup.storage.get(name) or manifest.source_lookup.storage.get(name):
            name = ids.get(self.config.name) or next(iter(ids.values()))
        if name in self._members:
            return self[name]
        sections = self._members.maps[:4]
        candidates = [node for section in sections for node in section.values()]
        matches = [node.unique_id for node in candidates if node.name == name]
        if len(matches) > 1:
            raise WorkbenchError(f"{name!r} may mean {' or '.join(matches)}.")
        if matches:
            return self[matches[0]]
        if manifest.disabled_lookup.find(name, None):
            raise WorkbenchError(f"{name!r} is disabled.")
        raise make_not_found_error(
            "model", name, [n.name for n in candidates if n.resource_type != "test"]
        )

    def list_parents(self, node: Node) -> list[Node]:
        return [self[key] for key in node.parent_ids]

    def find_ancestor_ids(self, unique_ids: Iterable[str]) -> set[str]:
        """These and all that they depend on."""
        return find_reachable(unique_ids, lambda key: self[key].parent_ids)

    def find_stored_inputs(self, node: Node) -> dict[Relation, Node]:
        """The nodes whose stored rows `node` reads, also through views and ephemeral models."""

        def is_transparent(other: Node) -> bool:
            return other.materialization in ("view", "ephemeral")

        read = find_reachable(
            node.parent_ids, lambda key: self[key].parent_ids if is_transparent(self[key]) else ()
        )
        inputs = (self[key] for key in sorted(read))
        return {n.relation: n for n in inputs if n.relation_name and not is_transparent(n)}

    def find_view_target(self, view: Node) -> Node | None:
        """The model that a view fills, which dbt records as its parent."""
        name = view.target_table_name
        parents = self.list_parents(view) if name else ()
        return next((p for p in parents if p.name == name and p.resource_type != "source"), None)

    def find_owner(self, node: Node) -> str:
        """`meta.owner`, else the owner of the exposure or group. A test has its model's."""
        if named := node.get_meta("owner"):
            several = named.values() if isinstance(named, dict) else named
            return ", ".join(map(str, several)) if isinstance(named, dict | list) else str(named)
        groups = (g for g in self._manifest.groups.values() if g.name == node.get_config("group"))
        if owner := getattr(next(groups, node._dbt_node), "owner", None):
            emails = [owner.email] if isinstance(owner.email, str) else owner.email or []
            return ", ".join(filter(None, [owner.name, *emails]))
        if node.resource_type in TEST_TYPES and node.tested_ids:
            return self.find_owner(self[node.tested_ids[0]])
        return ""

    def list_unique_keys(self, node: Node) -> list[tuple[str, ...]]:
        """The keys that the node's tests require to be unique."""
        tests = self.tests_by_subject.get(node.unique_id, ())
        return [key for test in tests if (key := test.unique_key_tested)]

    def is_scripted_view(self, view: Relation, nodes: Iterable[Node]) -> bool:
        """Whether a hook of one of `nodes` creates a view, or any macro or hook creates `view`."""
        for node in nodes:
            called = (self.macros[key].sql for key in node.macro_ids)
            if any(map(_CREATES_VIEW.search, (*node.list_hooks("pre_hook", "post_hook"), *called))):
                return True
        scripts = [macro.sql for macro in self.macros.values()]
        scripts += [hook.raw_code for hook in self.list_nodes("operation")]
        return any(view.name in sql and _CREATES_VIEW.search(sql) for sql in scripts)

    def get_doc_block(self, unique_id: str) -> DocBlock:
        block = self._manifest.docs[unique_id]
        return DocBlock(block.name, block.package_name, block.block_contents)

    @cached_property
    def view_targets(self) -> dict[str, str]:
        """The unique_id of the model that each `materialization_target_table()` view fills."""
        targets = ((view, self.find_view_target(view)) for view in self.list_nodes("model"))
        return {view.unique_id: target.unique_id for view, target in targets if target}

    @cached_property
    def tests_by_subject(self) -> dict[str, list[Node]]:
        tests = defaultdict(list)
        for test in self.list_nodes(*TEST_TYPES):
            for unique_id in test.tested_ids:
                tests[unique_id].append(test)
        return dict(tests)

    @cached_property
    def macros(self) -> dict[str, Macro]:
        return {
            key: Macro(macro.name, macro.macro_sql, macro.depends_on.macros)
            for key, macro in self._manifest.macros.items()
        }
