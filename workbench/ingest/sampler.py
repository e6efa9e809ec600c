"""`sample`: copy tables, structure and newest rows, from a server that is only read."""

import re
from contextlib import closing
from dataclasses import astuple, dataclass
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from workbench.clickhouse import relations
from workbench.clickhouse.ddl import alter_table
from workbench.clickhouse.errors import QueryError
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import Table
from workbench.clickhouse.type_names import Type
from workbench.dbt_runtime import Options, Project
from workbench.errors import WorkbenchError
from workbench.ingest.staging import (
    LockFactory,
    StagingTable,
    format_sorting_key,
    make_insert_settings,
    open_staging_table,
)
from workbench.progress import report_progress
from workbench.sql.text import Relation, quote_name, quote_value, unquote

if TYPE_CHECKING:
    import pandas as pd

SAMPLE_COMMENT = "A sample made by workbench."
# Reading from these consumes the rows.
_QUEUE_ENGINES = ("Kafka", "RabbitMQ", "NATS", "S3Queue", "AzureQueue", "FileLog")


@dataclass(frozen=True)
class SourceTable:
    database: str
    table: str
    loaded_at_field: str | None = None
    origin: Relation | None = None  # its name on the server, if that differs


def sample_sources(
    project: Project, select: str | None, from_target: str, limit: int, write_lock: LockFactory
) -> pd.DataFrame:
    local = project.with_options(Options(target="embedded"))
    remote = project.with_options(Options(target=from_target))
    if remote.target.is_embedded:
        raise WorkbenchError("`sample` copies into embedded. Name a server's target with --from.")
    graph = local.load_graph()
    needed = graph.find_ancestor_ids(local.select_ids(select))
    sources = [source for source in graph.list_nodes("source") if source.unique_id in needed]
    if not sources:
        raise WorkbenchError(f"{select or 'The project'} reads no source.")
    remote_graph = remote.load_graph()
    tables = []
    for source in sources:
        remote_source = remote_graph.get(
            source.unique_id, source
        )  # a source's name may depend on the target
        name = remote_source.relation
        tables.append(
            SourceTable(
                source.relation.database, source.relation.name, remote_source.loaded_at_field, name
            )
        )
    with closing(Warehouse(remote.target.get_output, read_only=True)) as origin:
        return sample_tables(origin, local.warehouse, tables, limit, write_lock=write_lock)


def sample_tables(
    origin: Warehouse,
    destination: Warehouse,
    tables: list[SourceTable],
    limit: int = 100_000,
    *,
    write_lock: LockFactory,
) -> pd.DataFrame:
    """One row of the result for each table: `table`, `rows`, `newest_by` and `note`."""
    import pandas as pd

    if limit < 0:
        raise WorkbenchError(f"limit must be 0 or more, not {limit}.")
    sources = {Relation(source.database, source.table): source for source in tables}
    local_tables = relations.fetch_tables(destination, sources)
    remote_tables = relations.fetch_tables(
        origin, (source.origin or name for name, source in sources.items())
    )
    for relation in local_tables:
        _check_unchanged_sample(destination, relation)
    results = []
    for number, (relation, source) in enumerate(sources.items()):
        report_progress(f"Sampling {relation.label}", number, len(sources))
        if table := remote_tables.get(source.origin or relation):
            order = source.loaded_at_field or _find_time_column(table)
            with open_staging_table(destination, relation, write_lock) as stage:
                rows = _copy_rows(origin, stage, table, order, limit)
                comment = quote_value(_make_comment(destination, stage.relation))
                alter_table(destination, stage.relation, f"MODIFY COMMENT {comment}")
                with stage.lock_destination():
                    if relation in local_tables:  # a feed may have written during the copy
                        _check_unchanged_sample(destination, relation)
                    stage.publish_table(replacing=relation in local_tables)
            note = _build_note(destination, relation, table)
            results.append((relation.label, rows, order and unquote(order), note))
        else:
            results.append((relation.label, 0, None, "It is not on the server."))
    return pd.DataFrame(results, columns=["table", "rows", "newest_by", "note"])


def _make_comment(warehouse: Warehouse, relation: Relation) -> str:
    """The mark, and a checksum of the merged rows, which background merges leave unchanged."""
    rows = relations.fetch_merged_select(warehouse, relation)
    checksum = warehouse.fetch_value(f"SELECT sum(cityHash64(toString(tuple(*)))) FROM ({rows})")
    return f"{SAMPLE_COMMENT} Checksum: {checksum}"


def _check_unchanged_sample(warehouse: Warehouse, relation: Relation) -> None:
    """Raise if replacing the table would lose rows that `sample` did not copy."""
    if not warehouse.fetch_rows(f"SELECT 1 FROM {relation} LIMIT 1"):
        return
    comment = relations.fetch_table(warehouse, relation).comment
    if not comment.startswith(SAMPLE_COMMENT):
        problem = "already holds rows here that are not a sample"
    elif comment != _make_comment(warehouse, relation):
        problem = "may have had rows added or changed since it was sampled"
    else:
        return
    raise WorkbenchError(
        f"{relation.label} {problem}, and was left as it is. Drop it, or leave it out of the "
        "selector."
    )


def _copy_rows(
    origin: Warehouse, stage: StagingTable, table: Table, order: str | None, limit: int
) -> int:
    types = _create_copy(origin, stage, table)
    if table.engine in _QUEUE_ENGINES:
        return 0
    keys = [order] if order else table.sorting_key
    newest = f"ORDER BY {', '.join(f'({key}) DESC' for key in keys)}" if keys else ""
    names = ", ".join(map(quote_name, types))
    query = f"SELECT {names} FROM {table.relation} {newest} LIMIT {limit}"
    # Only by way of input() does the embedded warehouse take values for MATERIALIZED columns.
    structure = ", ".join(f"{quote_name(name)} {kind}" for name, kind in types.items())
    target = f"{stage.relation} ({names}) SELECT * FROM input({quote_value(structure)})"
    with TemporaryFile() as file:
        origin.download_native(query, file)
        verbatim_settings = {"optimize_on_insert": 0, "insert_allow_materialized_columns": 1}
        stage.warehouse.upload_native(target, file, make_insert_settings() | verbatim_settings)
    return stage.warehouse.fetch_value(f"SELECT count() FROM {stage.relation}")


def _create_copy(origin: Warehouse, stage: StagingTable, table: Table) -> dict[str, str]:
    """The table without its TTL, replicas or outside systems. Gives the columns to copy."""
    described = origin.fetch_rows(f"DESCRIBE TABLE {table.relation}")
    columns = ", ".join(f"{quote_name(row[0])} {' '.join(row[1:4])}" for row in described)
    engine = f"{table.family}({', '.join(table.family_arguments)})" if table.family else "MergeTree"
    sampling = origin.fetch_value(
        "SELECT sampling_key FROM system.tables "
        f"WHERE (database, name) = {quote_value(astuple(table.local or table.relation))}"
    )
    clauses = {
        "ORDER BY": format_sorting_key(table),
        "PARTITION BY": table.partition_key,
        "SAMPLE BY": sampling,
    }
    keys = " ".join(f"{clause} {key}" for clause, key in clauses.items() if key)
    suffix = "SETTINGS allow_nullable_key = 1"
    try:
        stage.create_table(f"({columns}) ENGINE = {engine} {keys} {suffix}")
        return {row[0]: row[1] for row in described if row[2] not in ("ALIAS", "EPHEMERAL")}
    except QueryError as error:
        if error.code is None:
            raise
    # An expression needs something that only the server has, a dictionary say: keep its values.
    stored = {row[0]: row[1] for row in described if row[2] != "EPHEMERAL"}
    stage.create_with_types(stored, suffix)
    return stored


def _find_time_column(table: Table) -> str | None:
    """A date or time, by preference one that the keys name."""
    keys = re.findall(r"\w+", " ".join([table.partition_key, *table.sorting_key]))
    times = [c.name for c in table.columns if Type.parse(c.type).name.startswith("Date")]
    best = min(times, key=lambda name: name not in keys, default=None)
    return best and quote_name(best)


def _build_note(destination: Warehouse, relation: Relation, table: Table) -> str:
    if table.engine in _QUEUE_ENGINES:
        return f"Reading a {table.engine} table would consume it, so the copy is empty."
    views = relations.fetch_materialized_views(destination)
    stale = [view.relation.label for view in views if view.source == relation]
    return f"Build with --full-refresh to refill {', '.join(stale)}." if stale else ""
