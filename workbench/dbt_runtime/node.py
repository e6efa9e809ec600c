"""A typed, read-only view of one of dbt's nodes. Importing this module does not import dbt."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from workbench.clickhouse.relations import parse_engine_family, parse_key_expressions
from workbench.sql.text import Relation

TABLE_TYPES = ("model", "source", "seed", "snapshot")
TEST_TYPES = ("test", "unit_test")
EPHEMERAL_PREFIX = "__dbt__cte__"  # of the CTE that holds an ephemeral parent
_ENGINELESS = ("view", "ephemeral", "dictionary", "source", "exposure")
# Any other materialization may create a materialized view.
_VIEWLESS = frozenset(
    {"view", "ephemeral", "table", "incremental", "seed", "snapshot", "dictionary"}
    | {"distributed_table", "distributed_incremental"}
)
_TARGET_TABLE = re.compile(
    r"""materialization_target_table\(\s*ref\(\s*(?:['"]\w+['"]\s*,\s*)?['"](\w+)['"]"""
)


@dataclass(frozen=True)
class DeclaredColumn:
    """A column as YAML describes it."""

    name: str
    data_type: str
    description: str
    doc_blocks: tuple[str, ...]


@dataclass(frozen=True)
class GenericTest:
    name: str
    namespace: str | None
    arguments: dict[str, Any]
    column_name: str


@dataclass(frozen=True)
class Freshness:
    """A source's freshness check. The thresholds are in seconds."""

    query: str | None
    filter: str | None
    warn_after: float | None
    error_after: float | None


class _Field[T]:
    """The attribute of the same name on dbt's node, or `default` on a type that has none."""

    def __init__(self, default: T) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, node: Node, owner: type) -> T:
        value = getattr(node._dbt_node, self._name, None)
        return self._default if value is None else value


class Node:
    """A model, source, seed, snapshot, test, exposure or any other member of the graph."""

    unique_id = _Field("")
    name = _Field("")
    source_name = _Field("")
    package_name = _Field("")
    description = _Field("")
    original_file_path = _Field("")  # relative to its package
    raw_code = _Field("")
    compiled_code = _Field("")  # only in the nodes of a command that has compiled them
    relation_name = _Field("")  # quoted as in compiled SQL; empty if it stores nothing
    loaded_at_field = _Field("")
    version = _Field[int | float | str | None](None)
    fqn = _Field[list[str]]([])
    tags = _Field[list[str]]([])
    primary_key = _Field[list[str]]([])

    def __init__(self, dbt_node: Any) -> None:
        self._dbt_node = dbt_node  # read only inside this package
        self.resource_type = str(dbt_node.resource_type)

    def __repr__(self) -> str:
        return f"Node({self.unique_id!r})"

    def get_config(self, key: str, default: Any = None) -> Any:
        """A config value, dbt's or the adapter's. dbt's `get` would warn of the key in `meta`."""
        config = self._dbt_node.config
        value = getattr(config, key, None)
        return getattr(config, "_extra", {}).get(key, default) if value is None else value

    def get_key_config(self, key: str) -> tuple[str, ...]:
        """The expressions in `order_by`, `partition_by` or `unique_key`."""
        return split_key(self.get_config(key))

    def get_meta(self, key: str) -> Any:
        inherited = (getattr(self._dbt_node, name, None) for name in ("meta", "source_meta"))
        mappings = (self.get_config("meta"), *inherited)
        return next((meta[key] for meta in mappings if meta and meta.get(key)), None)

    def list_hooks(self, *keys: str) -> list[str]:
        """The SQL of the hooks under `keys`: "pre_hook", "post_hook" or both."""
        return [hook.sql for key in keys for hook in self.get_config(key, ())]

    @property
    def label(self) -> str:
        """The name as a user gives it: `source.table`, or `model.v2`."""
        if self.resource_type == "source":
            return f"{self.source_name}.{self.name}"
        is_versioned = self.resource_type == "model" and self.version is not None
        return f"{self.name}.v{self.version}" if is_versioned else self.name

    @property
    def parent_ids(self) -> list[str]:
        return getattr(self._dbt_node, "depends_on_nodes", [])

    @property
    def macro_ids(self) -> list[str]:
        return self._dbt_node.depends_on.macros

    @property
    def relation(self) -> Relation:
        """Where this target builds it, whatever --defer says."""
        return Relation(self._dbt_node.schema, self._dbt_node.identifier)

    @property
    def yaml_path(self) -> str:
        """The file that describes it, relative to its package, or empty."""
        return (getattr(self._dbt_node, "patch_path", None) or "").partition("://")[2]

    @property
    def seed_path(self) -> Path:
        return Path(self._dbt_node.root_path, self.original_file_path)

    @property
    def directory(self) -> str:
        if self.resource_type == "source":
            return f"sources/{self.source_name}"
        if self.resource_type != "model":
            return f"{self.resource_type}s"
        return PurePath(self.original_file_path).parent.as_posix()

    @property
    def subdirectories(self) -> tuple[str, ...]:
        """Those that lead from the model path down to a model."""
        return PurePath(self._dbt_node.path).parts[:-1] if self.resource_type == "model" else ()

    @property
    def layer(self) -> str:
        """A model's top directory, such as `staging`. For any other node, its resource type."""
        return next(iter(self.subdirectories), self.resource_type)

    @property
    def access(self) -> str:
        return str(getattr(self._dbt_node, "access", ""))

    @property
    def materialization(self) -> str:
        return self.get_config("materialized") or self.resource_type

    @property
    def engine(self) -> str:
        """The name of the engine that the project configures."""
        return self._engine_clause.partition("(")[0]

    @property
    def engine_family(self) -> tuple[str | None, tuple[str, ...]]:
        """That engine's plain MergeTree family, and its arguments without Keeper's."""
        return parse_engine_family(self._engine_clause)

    @property
    def _engine_clause(self) -> str:
        if self.materialization in _ENGINELESS:
            return ""
        return re.sub(r"\s+\(", "(", self.get_config("engine") or "MergeTree").strip()

    @property
    def is_built(self) -> bool:
        """Whether dbt creates a relation for it."""
        return self.resource_type in ("model", "seed", "snapshot") and bool(self.relation_name)

    @property
    def is_ephemeral(self) -> bool:
        return self.materialization == "ephemeral"

    @property
    def is_incremental(self) -> bool:
        return "incremental" in self.materialization

    @property
    def is_streaming(self) -> bool:
        """Whether it runs on each inserted block. A refreshable view runs on whole tables."""
        return self.materialization == "materialized_view" and not self.get_config("refreshable")

    @property
    def may_create_view(self) -> bool:
        """Whether its materialization may create a materialized view."""
        return self.materialization not in _VIEWLESS

    @property
    def is_shown(self) -> bool:
        """Whether it appears in a lineage graph."""
        is_hidden = not getattr(getattr(self._dbt_node, "docs", None), "show", True)
        return self.resource_type in (*TABLE_TYPES, "exposure") and not is_hidden

    @property
    def has_contract(self) -> bool:
        return self._dbt_node.config.contract.enforced

    @property
    def target_table_name(self) -> str | None:
        """The model that a view names in `materialization_target_table()`."""
        is_view = self.materialization == "materialized_view"
        return match[1] if is_view and (match := _TARGET_TABLE.search(self.raw_code)) else None

    @cached_property
    def columns(self) -> dict[str, DeclaredColumn]:
        return {
            name: DeclaredColumn(name, c.data_type or "", c.description, tuple(c.doc_blocks))
            for name, c in getattr(self._dbt_node, "columns", {}).items()
        }

    @property
    def generic_test(self) -> GenericTest | None:
        if not (test := getattr(self._dbt_node, "test_metadata", None)):
            return None
        return GenericTest(test.name, test.namespace, test.kwargs, self._dbt_node.column_name or "")

    @property
    def tested_ids(self) -> list[str]:
        """The nodes that a test is declared on. For a singular test, all that it reads."""
        if attached := getattr(self._dbt_node, "attached_node", None):
            return [attached]
        # A generic test with no attached node is on a source, which dbt lists last.
        return self.parent_ids[-1:] if self.generic_test else self.parent_ids

    @property
    def unit_tested_model(self) -> str:
        return getattr(self._dbt_node, "model", "")

    @property
    def unique_key_tested(self) -> tuple[str, ...]:
        """The key that a test requires to be unique over all rows, or nothing."""
        test = self.generic_test
        if not test or not re.match("unique|primary_key", test.name) or self.get_config("where"):
            return ()
        lists = (value for value in test.arguments.values() if isinstance(value, list))
        return split_key(next(lists, test.column_name))

    @property
    def freshness(self) -> Freshness | None:
        if not getattr(self._dbt_node, "has_freshness", False):
            return None
        config = self._dbt_node.freshness
        warn_after, error_after = (
            time.count * _PERIOD_SECONDS[time.period] if time else None
            for time in (config.warn_after, config.error_after)
        )
        return Freshness(self._dbt_node.loaded_at_query, config.filter, warn_after, error_after)


_PERIOD_SECONDS = {"minute": 60, "hour": 3600, "day": 86_400}


def get_resource_type(unique_id: str) -> str:
    return unique_id.partition(".")[0]


def split_key(value: str | list[str] | None) -> tuple[str, ...]:
    return parse_key_expressions(
        value if isinstance(value, str) else ", ".join(map(str, value or ()))
    )
