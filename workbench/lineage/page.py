"""One node's page."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from workbench.clickhouse import QueryError, relations
from workbench.clickhouse.cluster import count_shards
from workbench.dbt_runtime.node import TABLE_TYPES, TEST_TYPES, Node, get_resource_type
from workbench.displayable import Displayable
from workbench.errors import WorkbenchError
from workbench.lineage import tables
from workbench.lineage.flow import DataFlowGraph
from workbench.sql.text import quote_name, unquote


@dataclass(frozen=True, repr=False)
class Page(Displayable):
    _view = "page"

    name: str
    description: str
    facts: dict[str, object]
    columns: list[tuple[str, str, str]]  # name, type, description
    tests: list[tuple[str, str, str]]  # name, last status, message


def build_page(flow: DataFlowGraph, key: str, traced: list[str]) -> Page:
    """`traced` has the columns that the node's SQL gives now."""
    node, results = flow.nodes[key], flow.project.last_results()
    table = tables.fetch_tables(flow, [key]).get(key) if node.relation_name else None
    if table and table.engine == "MaterializedView":
        table = relations.fetch_storage_table(flow.project.warehouse, table.relation)
    last = results.get(key)
    when = f" at {last.finished_at:%Y-%m-%d %H:%M:%S} UTC" if last and last.finished_at else ""
    facts = {
        "grain": _describe_grain(flow, node, table),
        "owner": flow.nodes.find_owner(node),
        "access": node.access,
        "tags": list(node.tags),
        "materialization": node.materialization,
        **_describe_storage(flow, node, table),
        "last run": last and f"{last.status} in {last.seconds:.2f} s{when}",
        "parents": _list_labels(flow, flow.graph.pred[key]),
        "children": _list_labels(flow, flow.graph.succ[key]),
        "file": node.original_file_path,
    }
    tests = [
        (test.name, result.status, _collapse_whitespace(result.message))
        if result
        else (test.name, "not run", "")
        for test in sorted(flow.tests.get(key, ()), key=lambda test: test.name)
        for result in [results.get(test.unique_id)]
    ]
    columns = _list_columns(node, traced, table)
    return Page(node.label, node.description.strip(), facts, columns, tests)


def _list_labels(flow: DataFlowGraph, keys: Iterable[str]) -> list[str]:
    return sorted(flow.get_label(key) for key in keys if get_resource_type(key) not in TEST_TYPES)


def _collapse_whitespace(text: str | None) -> str:
    return " ".join((text or "").split())


def _list_columns(
    node: Node, traced: list[str], table: relations.Table | None
) -> list[tuple[str, str, str]]:
    described = node.columns
    types = {name: column.data_type or "" for name, column in described.items()}
    built = {column.name: column.type for column in table.columns} if table else {}
    texts = {name: _collapse_whitespace(column.description) for name, column in described.items()}
    names = dict.fromkeys([*traced, *built, *described])
    return [(name, built.get(name) or types.get(name, ""), texts.get(name, "")) for name in names]


def _describe_grain(flow: DataFlowGraph, node: Node, table: relations.Table | None) -> str:
    """What the project states, else what its tests, its key or its engine keep unique."""
    if stated := node.get_meta("grain"):
        return ", ".join(map(str, stated)) if isinstance(stated, list) else str(stated)
    keys = [*flow.nodes.list_unique_keys(node), node.primary_key]
    if node.resource_type == "model":
        keys.append(node.get_key_config("unique_key"))
    if key := next(filter(None, keys), None):
        return f"one row per {', '.join(key)}"
    if table and table.merges_rows:
        return f"one row per {', '.join(table.sorting_key)}, once merged"
    return "not stated" if node.resource_type in TABLE_TYPES else ""


def _describe_storage(
    flow: DataFlowGraph, node: Node, table: relations.Table | None
) -> dict[str, object]:
    if table is None:
        planned: dict[str, object] = {
            "engine": node.engine,
            "sorting key": node.get_config("order_by"),
        }
        return planned | {"rows": "not built" if node.relation_name else None}
    facts: dict[str, object] = {
        "relation": table.relation.label,
        "engine": table.engine,
        "sorting key": list(table.sorting_key),
        "partition key": table.partition_key,
        "rows": table.rows,
        "size": table.bytes,
    }
    with suppress(QueryError):  # system.clusters may need a grant
        if table.family and (count := count_shards(flow.project.warehouse, table)) > 1:
            facts["shards"] = f"{count}, of which rows, size and freshness tell of one"
    # Reading a queue's table would consume it, so only stored rows and views are read.
    if table.family or table.engine == "View":
        try:
            facts |= _fetch_freshness(flow, node, table)
        except WorkbenchError as error:
            facts["freshness"] = f"could not be read: {_collapse_whitespace(str(error))}"
    return facts


def _fetch_freshness(flow: DataFlowGraph, node: Node, table: relations.Table) -> dict[str, object]:
    """Return the row count and the newest times. A view may be slow, so there is a timeout."""
    field = node.loaded_at_field or node.get_config("event_time")
    times = [quote_name(c.name) for c in table.columns if c.type.startswith("Date")]
    field = field or next(iter(times), None)
    newest = f"toString(maxOrNull({field}))" if field else "NULL"
    warehouse, settings = flow.project.warehouse, {"max_execution_time": 5}
    [(rows, time)] = warehouse.fetch_rows(
        f"SELECT count(), {newest} FROM {table.relation}", None, settings
    )
    written = warehouse.fetch_value(
        "SELECT toString(maxOrNull(modification_time), 'UTC') FROM system.parts "
        "WHERE database = {database:String} AND table = {name:String} AND active",
        vars(table.relation),
    )
    ages = [
        time and f"newest {unquote(field or '')} {time}",
        written and f"last written {written} UTC",
    ]
    return {"rows": rows, "freshness": list(filter(None, ages))}
