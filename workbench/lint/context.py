"""A snapshot of a project and its warehouse, shared by all rules."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.clickhouse import Warehouse, relations
from workbench.dbt_runtime import Project
from workbench.dbt_runtime.graph import ProjectGraph
from workbench.dbt_runtime.node import TABLE_TYPES, Node, get_resource_type
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.lineage.compiled import CompiledSql, compile_nodes
from workbench.lint.model import Model
from workbench.sql.text import Relation

if TYPE_CHECKING:
    from workbench.lint.style import Style


class LintContext:
    """`is_full_check` is False after a build, where ordinary models must cost no query."""

    def __init__(self, project: Project, graph: ProjectGraph, is_full_check: bool) -> None:
        self.project, self.graph, self.is_full_check = project, graph, is_full_check
        self.may_query = is_full_check
        self.connection_error = ""  # why the warehouse is unreachable
        self._models: dict[str, Model] = {}
        self._sql: dict[str, CompiledSql] = {}

    def __contains__(self, key: str) -> bool:
        return get_resource_type(key) in TABLE_TYPES

    def __getitem__(self, key: str) -> Model:
        if key not in self._models:
            self._models[key] = Model(self, self.graph[key])
        return self._models[key]

    def add_built_node(self, compiled_node: Node) -> Model:
        if compiled_node.compiled_code:  # a microbatch model has one for each batch instead
            self._sql[compiled_node.unique_id] = CompiledSql(compiled_node.compiled_code)
        model = self[compiled_node.unique_id]
        self.may_query |= model.is_streaming
        return model

    def select_models(self, selector: str | None) -> list[Model]:
        models = self.models
        if selector:
            keys = {key for word in selector.split() for key in self._select_ids(word)}
            models = [model for model in models if model.node.unique_id in keys]
        self._sql |= compile_nodes(self.project, (m.node.unique_id for m in models if m.is_query))
        return models

    def _select_ids(self, word: str) -> set[str]:
        """A selector that matches nothing is an error, except for `state:`, which may."""
        if (keys := self.project.select_ids(word)) or "state:" in word:
            return keys
        raise make_not_found_error("model", word, (model.name for model in self.models))

    def get_compiled_sql(self, model: Model) -> CompiledSql:
        if (key := model.node.unique_id) not in self._sql:
            self._sql |= compile_nodes(self.project, [key])
        return self._sql[key]

    @cached_property
    def models(self) -> list[Model]:
        """Sources first, so that a model wins where both name one table."""
        sources = self.graph.list_nodes("source")
        built = self.graph.list_nodes("model", "seed", "snapshot")
        return [self[node.unique_id] for node in (*sources, *built)]

    @cached_property
    def by_relation(self) -> dict[Relation, Model]:
        return {model.relation: model for model in self.models if not model.node.is_ephemeral}

    @cached_property
    def writers(self) -> dict[str, list[Model]]:
        found = defaultdict(list)
        for view, target in self.graph.view_targets.items():
            found[target].append(self[view])
        return found

    @cached_property
    def readers(self) -> dict[Model, list[Model]]:
        found = defaultdict(list)
        for model in self.models:
            for parent in model.parents:
                found[parent].append(model)
        return found

    @cached_property
    def style(self) -> Style:
        from workbench.lint.style import Style

        return Style(self.graph.config, self.models)

    @cached_property
    def profile(self) -> dict[str, Any]:
        return self.project.target.settings

    @property
    def database(self) -> str:
        """The database of an unqualified table name."""
        return self.profile.get("schema", "default")

    @cached_property
    def views(self) -> dict[Relation, list[relations.MaterializedView]]:
        """The warehouse's materialized views, by source table and by target table."""
        found = defaultdict(list)
        for view in self.try_fetch(relations.fetch_materialized_views) or []:
            for relation in filter(None, (view.source, view.target)):
                found[relation].append(view)
        return found

    @cached_property
    def _sources(self) -> dict[Relation, relations.Table]:
        return self._fetch_tables([source.relation for source in self.graph.list_nodes("source")])

    def fetch_table(self, relation: Relation) -> relations.Table | None:
        is_prefetched = self.is_full_check and self.by_relation[relation].is_source
        return (self._sources if is_prefetched else self._fetch_tables([relation])).get(relation)

    def _fetch_tables(self, names: list[Relation]) -> dict[Relation, relations.Table]:
        return self.try_fetch(lambda warehouse: relations.fetch_tables(warehouse, names)) or {}

    def try_fetch[T](self, fetch: Callable[[Warehouse], T]) -> T | None:
        """The result of `fetch`, or None if the warehouse is unreachable."""
        try:
            return None if self.connection_error else fetch(self.project.warehouse)
        except WorkbenchError as error:
            self.connection_error = str(error)
            return None
