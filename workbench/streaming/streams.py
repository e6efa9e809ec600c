"""Which tables the warehouse's materialized views connect, and who is writing to them."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from workbench.clickhouse import QueryError, Warehouse
from workbench.clickhouse.cluster import include_distributed_tables, sync_stream_replicas
from workbench.clickhouse.relations import (
    MaterializedView,
    Table,
    build_relation_filter,
    fetch_materialized_views,
    fetch_tables,
)
from workbench.sql.text import Relation, quote_value
from workbench.streaming.lock import write_lock


@dataclass(frozen=True)
class Layer:
    """A table, and the materialized views that fill it."""

    target: Relation
    views: tuple[MaterializedView, ...]

    @property
    def sources(self) -> set[Relation]:
        return {view.source for view in self.views if view.source}


class Definition(NamedTuple):
    uuid: str
    create: str

    @property
    def has_identity(self) -> bool:
        """False in an Ordinary database, where a table cannot be told from its successor."""
        return bool(self.uuid.strip("0-"))


class Streams:
    """The warehouse's layers as they are now, each after those that feed it."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        # A refreshable view recomputes its table on a schedule: nothing streams through it.
        every = {view.relation: view for view in fetch_materialized_views(warehouse)}
        self.views = {name: view for name, view in every.items() if not view.refreshable}
        self.refreshed = {
            n: v for v in every.values() if v.refreshable for n in (v.relation, v.target)
        }
        filling: dict[Relation, tuple[MaterializedView, ...]] = {}
        for view in self.views.values():
            filling[view.target] = (*filling.get(view.target, ()), view)
        layers = {target: Layer(target, views) for target, views in filling.items()}
        graph = {target: sorted(layer.sources) for target, layer in layers.items()}
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError:  # someone's broken views must not stop every other model's build
            order = list(layers)
        self.layers = {target: layers[target] for target in order if target in layers}

    def fetch_tables(self, layer: Layer) -> dict[Relation, Table]:
        """Its table, views and sources, as they are at this moment."""
        views = (view.relation for view in layer.views)
        return fetch_tables(self.warehouse, [layer.target, *views, *layer.sources])

    def get_storage(self, relation: Relation) -> Relation:
        """The table that holds a relation's rows."""
        return self.views[relation].target if relation in self.views else relation

    def find_upstream(self, relations: Iterable[Relation]) -> set[Relation]:
        """These tables, and all whose inserts reach them."""
        found = set(map(self.get_storage, relations))
        for target, layer in reversed(self.layers.items()):
            if target in found:
                found |= layer.sources
        return found

    def find_downstream(self, relations: Iterable[Relation]) -> set[Relation]:
        """These tables, and all that their inserts reach."""
        found = set(map(self.get_storage, relations))
        for target, layer in self.layers.items():
            if layer.sources & found:
                found.add(target)
        return found

    def find_roots(self, relations: Iterable[Relation]) -> set[Relation]:
        """Where rows enter on their way to these tables."""
        return self.find_upstream(relations) - self.layers.keys()

    def split_streams(self, relations: Iterable[Relation]) -> list[set[Relation]]:
        """These tables and those upstream of them, in groups between which no row passes."""
        groups: list[set[Relation]] = []
        for relation in sorted(relations):
            group = self.find_upstream([relation])
            joined = group.union(*(other for other in groups if other & group))
            groups = [*(other for other in groups if not other & group), joined]
        return groups

    def filter_streaming(self, relations: Iterable[Relation]) -> set[Relation]:
        """Those of the tables that a view reads or fills."""
        sources = {view.source for view in self.views.values()}
        return {r for r in map(self.get_storage, relations) if r in self.layers or r in sources}

    def find_shared_roots(self, relations: Iterable[Relation]) -> set[Relation]:
        """The roots that feed more than one of these tables, which one insert leaves unequal."""
        roots = [
            root for table in self.filter_streaming(relations) for root in self.find_roots([table])
        ]
        return {root for root in roots if roots.count(root) > 1}


def fetch_definitions(
    warehouse: Warehouse, relations: Iterable[Relation]
) -> dict[Relation, Definition]:
    rows = warehouse.fetch_rows(
        "SELECT database, name, toString(uuid), create_table_query "
        f"FROM system.tables WHERE {build_relation_filter(relations)}"
    )
    return {Relation(*row[:2]): Definition(*row[2:]) for row in rows}


@contextmanager
def pause_writers(
    warehouse: Warehouse, roots: set[Relation], *, for_write: bool = False
) -> Iterator[None]:
    """Keep the workbench's writers out of these tables.

    A reader without the lock's grants reads unpaused. `for_write` requires the lock.
    """
    with ExitStack() as stack:
        if roots and not warehouse.read_only:
            try:
                stack.enter_context(
                    write_lock(warehouse, *include_distributed_tables(warehouse, roots))
                )
                sync_stream_replicas(warehouse, roots)
            except QueryError as error:
                if for_write or not error.is_denied:
                    raise
        yield


def get_write_fingerprint(warehouse: Warehouse, roots: set[Relation]) -> object:
    """A value that equals a later one only if nothing was written to these tables in between."""
    if not roots:
        return None
    counts = warehouse.fetch_rows(
        "SELECT database, name, total_rows FROM system.tables "
        f"WHERE {build_relation_filter(roots)} ORDER BY ALL"
    )
    unknown = any(rows is None for _, _, rows in counts)
    return object() if unknown or list_running_inserts(warehouse, roots) else counts


def list_running_inserts(warehouse: Warehouse, roots: Iterable[Relation]) -> set[str]:
    """The ids of the inserts that are on their way into these tables, or through their views."""
    names = quote_value([root.name for root in roots])
    return {
        query_id
        for (query_id,) in warehouse.fetch_rows(
            "SELECT query_id FROM system.processes WHERE query_kind LIKE '%Insert%' AND "
            f"multiSearchAny(extract(query, '(?is)insert\\\\s+into\\\\s+([^(]*)'), {names})"
        )
    }
