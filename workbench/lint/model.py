"""What rules ask about a model. Each property is computed on first use."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from workbench.clickhouse import relations
from workbench.dbt_runtime.node import Node
from workbench.errors import WorkbenchError
from workbench.lint.query import LintSelect, list_upstream, resolve_branches
from workbench.sql.text import Relation, mask_sql

if TYPE_CHECKING:
    from sqlglot import exp

    from workbench.lint.context import LintContext

MERGING_ENGINES = ("SummingMergeTree", "AggregatingMergeTree", "ReplacingMergeTree")
_MARKED_VIEW = re.compile(r"--\s?([^:\s]+):begin(.*)--\s?\1:end", re.DOTALL)


class Finding(NamedTuple):
    rule: str
    severity: str
    model: str
    message: str


class Model:
    """A model, source, seed or snapshot."""

    def __init__(self, context: LintContext, node: Node) -> None:
        self.context, self.node = context, node
        self.is_source = node.resource_type == "source"
        self.name, self.materialization = node.label, node.materialization
        self.is_query = node.resource_type == "model" and not node.is_ephemeral
        self.is_materialized_view = node.materialization == "materialized_view"
        self.relation, self.is_streaming = node.relation, node.is_streaming

    @property
    def is_appending(self) -> bool:
        """Whether it adds rows to its table without removing those of the same key."""
        if self.is_materialized_view:
            return self.is_streaming or bool(self.node.get_config("refreshable").get("append"))
        strategy = self.node.get_config("incremental_strategy") or "default"
        keyless = strategy in ("default", "legacy") and not self.node.get_config("unique_key")
        return self.node.is_incremental and bool(
            keyless or strategy == "append" or self.node.get_config("inserts_only")
        )

    @cached_property
    def waivers(self) -> dict[str, str]:
        """The reason for each rule in `meta.waive`; empty where it gives none."""
        config = self.node.get_meta("waive") or {}
        if not isinstance(config, dict):
            return dict.fromkeys(map(str, config if isinstance(config, list) else [config]), "")
        return {
            name: reason.strip() if isinstance(reason, str) else ""
            for name, reason in config.items()
        }

    @cached_property
    def parents(self) -> list[Model]:
        return [self.context[key] for key in self.node.parent_ids if key in self.context]

    @cached_property
    def tables(self) -> list[Model]:
        """The parents, with each ephemeral one replaced by its own."""
        found = (p.tables if p.node.is_ephemeral else [p] for p in self.parents)
        return list(dict.fromkeys(table for tables in found for table in tables))

    @cached_property
    def target(self) -> Model:
        """The model that stores this one's rows."""
        if self.is_materialized_view and "_target_table" in self.node.raw_code:
            key = self.node.unique_id
            return self.context[self.context.graph.view_targets.get(key, key)]
        return self

    @property
    def writers(self) -> list[Model]:
        """The materialized views that write to this table."""
        own = [self] if self.is_materialized_view and self.target is self else []
        return own + self.context.writers.get(self.node.unique_id, [])

    @cached_property
    def stored_table(self) -> relations.Table | None:
        return self.context.fetch_table(self.relation)

    @cached_property
    def engine(self) -> tuple[str, tuple[str, ...]]:
        """The table's engine without `Replicated`, and its arguments without Keeper's."""
        if self.is_source:
            table = self.stored_table if self.context.may_query else None
            return (table.family or table.engine, table.family_arguments) if table else ("", ())
        family, arguments = self.target.node.engine_family
        return family or self.target.node.engine, arguments

    @property
    def family(self) -> str:
        return self.engine[0]

    @property
    def key_expressions(self) -> tuple[str, ...]:
        """Those of the target's `order_by` and `partition_by`."""
        node = self.target.node
        return node.get_key_config("order_by") + node.get_key_config("partition_by")

    def is_setting_enabled(self, setting: str) -> bool:
        """Whether the SQL, the model's config or the profile turns on a ClickHouse setting."""
        header, profile = self.node.get_config("sql_header"), self.context.profile
        written = re.findall(rf"\b{setting}\s*=\s*(\S)", f"{header} {self.masked_sql}")
        configured = dict(profile.get("custom_settings") or {})
        configured |= self.node.get_config("query_settings") or {}
        value = written[-1] if written else str(configured.get(setting, 0))
        return not value.lower().startswith(("0", "f"))

    def get_stored_type(self, column: str) -> str:
        columns = self.stored_table.columns if self.stored_table else ()
        return next((known.type for known in columns if known.name == column), "")

    def get_declared_type(self, column: str) -> str:
        return getattr(self.node.columns.get(column), "data_type", None) or ""

    @cached_property
    def sql(self) -> str:
        compiled = self.context.get_compiled_sql(self)
        if compiled.error:
            raise WorkbenchError(compiled.error)
        return compiled.incremental or compiled.sql

    @cached_property
    def masked_sql(self) -> str:
        """The SQL in lower case without comments and quoted text, for quick tests."""
        return mask_sql(self.sql).lower()

    @cached_property
    def views(self) -> dict[str, str]:
        """The SQL of each `--name:begin` section, or else all of it."""
        sections = _MARKED_VIEW.findall(self.sql) if self.is_materialized_view else []
        return dict(sections) if sections and self.target is self else {"mv": self.sql}

    @cached_property
    def _trees(self) -> list[exp.Query]:
        from workbench.sql.parser import ParsedQuery  # slow to import

        return [ParsedQuery(sql).tree for sql in self.views.values()]

    def _memoize[T](self, name: str, compute: Callable[[], T]) -> T:
        """Cache a value across runs of `check`, for as long as the SQL is unchanged."""
        cache, key = self.context.get_compiled_sql(self).derived, (name, *self.views.values())
        if key not in cache:
            cache[key] = compute()
        return cache[key]

    @cached_property
    def queries(self) -> list[list[LintSelect]]:
        """For each of `views`, the branches of its outermost UNION."""
        return [resolve_branches(t, self) for t in self._memoize("trees", lambda: self._trees)]

    @property
    def input_relations(self) -> list[Relation]:
        """The tables in its SQL. Most models need only these, so their trees are not cached."""

        def list_relations() -> list[Relation]:
            branches = [branch for tree in self._trees for branch in resolve_branches(tree, self)]
            inputs = (source for select in list_upstream(branches) for source in select.inputs)
            return list(dict.fromkeys(source.relation for source in inputs if source.relation))

        return self._memoize(f"reads from {self.context.database}", list_relations)

    @property
    def output_selects(self) -> list[LintSelect]:
        return [select for branches in self.queries for select in branches]

    @cached_property
    def selects(self) -> list[LintSelect]:
        """Every SELECT that contributes to the result."""
        return list_upstream(self.output_selects)

    @cached_property
    def block_selects(self) -> list[LintSelect]:
        """The SELECTs that see one inserted block only."""
        branches = self.output_selects if self.is_streaming else []
        return list(dict.fromkeys(s for branch in branches for s in branch.list_from_chain()))

    @cached_property
    def triggers(self) -> list[Model]:
        """The tables whose inserts fire this model's views."""
        queries = self.queries if self.is_streaming else []
        first = [branches[0].find_leftmost_input() for branches in queries]
        return list(dict.fromkeys(source.model for source in first if source and source.model))

    @cached_property
    def defining_select(self) -> LintSelect | None:
        """The SELECT that names the table's columns, if the project has one that we can read."""
        try:
            return self.target.output_selects[0] if self.target.is_query else None
        except WorkbenchError:  # reported where that model itself is checked
            return None

    @cached_property
    def columns(self) -> list[str] | None:
        """The table's column names, or None if they are not known."""
        if self.defining_select and (names := self.defining_select.column_names):
            return names
        table = self.stored_table
        return [column.name for column in table.selected_columns] if table else None
