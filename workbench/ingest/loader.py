"""`load`: check and stage the whole input, and only then touch the table."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from workbench.clickhouse.errors import QueryError
from workbench.clickhouse.queries import Warehouse
from workbench.clickhouse.relations import Table
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.ingest.column_types import DeclaredType
from workbench.ingest.destination import get_destination, has_custom_definition
from workbench.ingest.dialect import normalize_name
from workbench.ingest.loaded import Loaded
from workbench.ingest.opening import Columns, LoadOptions, open_source
from workbench.ingest.staging import LockFactory, StagingTable, open_staging_table
from workbench.ingest.typed_input import TypedInput
from workbench.ingest.upload import upload_rows
from workbench.sql.text import Relation, quote_value

MODES = ("create", "append", "replace")
_KEEPS_DEFINITION = (
    "Replacing keeps this table's engine, keys and columns. Drop it first to change them."
)


def load_table(
    warehouse: Warehouse,
    source: Any,
    into: str,
    columns: Columns = None,
    mode: str = "create",
    *,
    write_lock: LockFactory,
    **options: Any,
) -> Loaded:
    """Load a file or a DataFrame into the table `into`. `options` are the fields of Options."""
    if mode not in MODES:
        raise make_not_found_error("mode", mode, MODES)
    if unknown := options.keys() - LoadOptions.__annotations__.keys():
        raise make_not_found_error("option", unknown.pop(), LoadOptions.__annotations__)
    relation, given_options = Relation.parse(into), LoadOptions(**options)
    existing = get_destination(warehouse, relation, mode)
    # The table whose definition stays, and which the input must therefore fit.
    kept = existing if existing and (mode == "append" or has_custom_definition(existing)) else None
    declared = _resolve_given_types(warehouse, columns)
    if kept:
        declared = _merge_types(kept, declared if mode == "replace" else {})
    typed = TypedInput(open_source(source, columns, given_options), declared, given_options)

    stage: StagingTable | None = None
    try:
        while True:
            with open_staging_table(warehouse, relation, write_lock) as stage:
                upload_rows(stage, typed, partial(_create_stage, stage, typed, kept, mode))
                if typed.is_stale:
                    continue
                _check_named_columns(columns, typed)
                if kept and mode == "append":
                    stage.append_rows(kept, list(typed.columns))
                else:
                    stage.publish_table(replacing=existing is not None)
            return Loaded.create(typed.row_count, relation, typed.get_types(), typed.get_notes())
    except KeyboardInterrupt:
        if stage and stage.is_committed:
            raise WorkbenchError(
                f"Interrupted in the last step, which finished: all {typed.row_count:,} rows were "
                f"stored in {relation.label}. Do not load them again."
            ) from None
        raise


def _create_stage(stage: StagingTable, typed: TypedInput, kept: Table | None, mode: str) -> None:
    if not kept:
        stage.create_with_types(typed.get_types())
        return
    _check_columns_match(kept, typed, mode)
    if mode == "append":
        stage.create_for_append(kept)
    else:
        stage.create_table(f"AS {kept.relation}")


def _check_named_columns(columns: Columns, typed: TypedInput) -> None:
    for name in columns or ():
        if normalize_name(name) not in map(normalize_name, typed.columns):
            raise make_not_found_error(f"column in {typed.source.label}", name, typed.columns)


def _merge_types(table: Table, given: dict[str, DeclaredType]) -> dict[str, DeclaredType]:
    """The table's own types, which `given` must not contradict."""
    types = _get_table_types(table)
    for name, kind in given.items():
        if name in types and types[name].text != kind.text:
            raise WorkbenchError(
                f"{name} is {types[name].text} in {table.relation.label}, not {kind.text}. "
                f"{_KEEPS_DEFINITION}"
            )
    return types


def _get_table_types(table: Table) -> dict[str, DeclaredType]:
    return {
        column.name: DeclaredType(column.type, has_default=bool(column.default_kind))
        for column in table.selected_columns
    }


def _resolve_given_types(warehouse: Warehouse, columns: Columns) -> dict[str, DeclaredType]:
    """The server's canonical type names. Asking for them also validates each as a type."""
    if isinstance(columns, str) or not all(isinstance(name, str) for name in columns or ()):
        raise WorkbenchError("columns must be a list of names, or a dict of names and types.")
    types = {}
    for name, kind in columns.items() if isinstance(columns, Mapping) else ():
        try:
            if kind:
                sql = f"SELECT toTypeName(defaultValueOfTypeName({quote_value(kind)}))"
                types[name] = DeclaredType(warehouse.fetch_value(sql))
        except QueryError as error:
            if error.code is None:
                raise
            raise WorkbenchError(f"{kind!r}, given for {name}, is not a type: {error}") from None
    return types


def _check_columns_match(table: Table, typed: TypedInput, mode: str) -> None:
    types, label = _get_table_types(table), table.relation.label
    remedy = f" {_KEEPS_DEFINITION}" if mode == "replace" else ""
    if extra := [name for name in typed.columns if name not in types]:
        raise WorkbenchError(
            f"{make_not_found_error(f'column in {label}', extra[0], types)}{remedy}"
        )
    for name, kind in types.items():
        if name not in typed.columns and not (kind.nullable or kind.has_default):
            raise WorkbenchError(
                f"{label} needs a column {name!r}, which {typed.source.label} lacks. "
                f"Nothing was loaded.{remedy}"
            )
