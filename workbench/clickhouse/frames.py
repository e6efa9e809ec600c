"""A statement's result as a DataFrame whose values are the ones that ClickHouse holds."""

import re
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from workbench.clickhouse.arrow_io import add_type_column
from workbench.clickhouse.columns import ColumnConverter
from workbench.clickhouse.errors import QueryError
from workbench.clickhouse.memory_limit import ResultSizeEstimator
from workbench.clickhouse.merging import build_finalized_column
from workbench.clickhouse.notes import add_notes
from workbench.clickhouse.type_names import Type, split_member, substitute_types
from workbench.errors import WorkbenchError
from workbench.sql.text import Statement, mask_sql, quote_name, quote_value, select_from

if TYPE_CHECKING:
    from workbench.clickhouse.queries import Values, Warehouse

# Types that Arrow cannot carry, or only on the newest servers, and the types to cast them to.
_TRANSPORT_TYPES = {
    "UUID": "String",
    "JSON": "String",
    "BFloat16": "Float32",
    "Time": "String",
    "Time64": "String",
}
_UNSUPPORTED_TYPE_ERRORS = ("UNKNOWN_TYPE", "NOT_IMPLEMENTED", "VALUE_IS_OUT_OF_RANGE_OF_DATA_TYPE")
_NEEDS_SESSION = re.compile(r"\s*(set(?!\s+default\s+role)|use|create\s+temporary)\s", re.I)
_WRITES_FILE = re.compile(r"\binto\s+outfile\s+\?", re.I)
_WITH_TOTALS = re.compile(r"\bwith\s+totals\b", re.I)
_MAX_REPARSED_LENGTH = 100_000  # formatQuery is bound by the default max_query_size
_TOTALS_NOTE = "The WITH TOTALS row is not included. GROUP BY GROUPING SETS ((…), ()) includes it."
_TIME = re.compile(r"time(32|64)")
Result = tuple[pa.Table, list[str]]  # the rows, and their ClickHouse types


@dataclass(frozen=True)
class FrameReader:
    warehouse: Warehouse
    params: Values
    settings: Values

    def read_frame(self, statement: Statement, floats: bool, limit: int | None) -> pd.DataFrame:
        if limit is not None and not (isinstance(limit, Integral) and limit >= 0):
            raise WorkbenchError(f"limit must be a number of rows, zero or more, not {limit!r}.")
        code = mask_sql(statement.text)
        if _WRITES_FILE.search(code):
            raise WorkbenchError("For INTO OUTFILE, use the DataFrame's to_csv or to_parquet.")
        if _NEEDS_SESSION.match(code):
            raise WorkbenchError(
                "Each query stands alone, so the next would not remember this. Use a SETTINGS "
                "clause, the profile's custom_settings, or the session of `wb.client()`."
            )
        if not statement.has_result:
            self.warehouse.run_command(statement.text, self.params, self.settings)
            return pd.DataFrame()
        try:
            if statement.is_query:
                # The extra row tells whether there were more.
                table, types = self._fetch_typed(
                    statement.text, None if limit is None else limit + 1
                )
            else:
                table, types = (
                    self.warehouse.fetch_arrow(statement.text, self.params, self.settings),
                    [],
                )
        except QueryError as error:
            if error.name == "SYNTAX_ERROR" and len(statement.text) < _MAX_REPARSED_LENGTH:
                # Fails again, at a position in the user's SQL and not in our wrapper query.
                self.warehouse.fetch_rows(f"SELECT formatQuery({quote_value(statement.text)})")
            raise
        schema, columns = table.schema, table.slice(0, limit).columns
        is_truncated = limit is not None and table.num_rows > limit
        del table
        frame = _to_frame(schema, columns, types, floats)
        if _WITH_TOTALS.search(code):
            frame = add_notes(frame, _TOTALS_NOTE)
        return (
            add_notes(frame, f"Cut at {limit:,} rows; use --limit for more.")
            if is_truncated
            else frame
        )

    def _fetch_typed(self, sql: str, limit: int | None) -> Result:
        """The first rows of a query, and its ClickHouse types."""
        try:
            table, types = self._fetch_result(sql, limit)
        except QueryError as error:
            if error.name in _UNSUPPORTED_TYPE_ERRORS and (
                result := self._fetch_with_casts(sql, limit, self._describe_query(sql))
            ):
                return result
            if error.name == "DECIMAL_OVERFLOW":
                self._reject_out_of_range_times(sql)
            raise
        if any(
            pa.types.is_binary(type_name) or _TIME.search(str(type_name))
            for type_name in table.schema.types
        ):
            columns = list(zip(table.column_names, types, strict=True))
            return self._fetch_with_casts(sql, limit, columns) or (table, types)
        return table, types

    def _reject_out_of_range_times(self, sql: str) -> None:
        """A precision above 6 arrives as nanoseconds, which overflow after the year 2262."""
        names = [
            name
            for name, type_name in self._describe_query(sql)
            if re.search(r"Time64\([78]", type_name)
        ]
        if names:
            try:
                self.warehouse.run_command(f"{sql}\nFORMAT Null", self.params, self.settings)
            except QueryError:  # The overflow is the query's own.
                return
            raise WorkbenchError(
                f"{' or '.join(names)} has a time after 2262, which pandas cannot hold to more "
                f"than six places. Select toDateTime64({quote_name(names[0])}, 6) or its toString."
            )

    def _fetch_result(self, sql: str, limit: int | None) -> Result:
        table = self._fetch_arrow(add_type_column(sql, "" if limit is None else f"LIMIT {limit}"))
        if len(set(table.column_names)) == table.num_columns:
            members = Type.parse(table.schema.metadata[b"types"].decode()).arguments
            return table, [split_member(member)[1] for member in members]
        metadata = table.schema.metadata
        del table
        # Read from a subquery, two columns of one name both have the first one's values.
        table = self._fetch_arrow(sql, row_limit=limit).replace_schema_metadata(metadata)
        return table, [type_name for _, type_name in self._describe_query(sql)]

    def _fetch_with_casts(
        self, sql: str, limit: int | None, columns: list[tuple[str, str]]
    ) -> Result | None:
        """Rerun with aggregate states finalized and unsupported types cast to _TRANSPORT_TYPES."""
        names = [quote_name(name) for name, _ in columns]
        if (values := [build_finalized_column(*column) for column in columns]) != names:
            return self._fetch_typed(_replace_columns(sql, values, names), limit)
        if (casts := [_build_transport_cast(*column) for column in columns]) != names:
            table, _ = self._fetch_result(_replace_columns(sql, casts, names), limit)
            return table, [type_name for _, type_name in columns]
        return None

    def _fetch_arrow(self, sql: str, row_limit: int | None = None) -> pa.Table:
        with ResultSizeEstimator(self.warehouse, sql, self.params, self.settings) as estimator:
            estimator.row_limit = row_limit
            return self.warehouse.fetch_arrow(sql, self.params, estimator.settings, estimator)

    def _describe_query(self, sql: str) -> list[tuple[str, str]]:
        return self.warehouse.describe_query(sql, self.params, self.settings)


def _build_transport_cast(name: str, type_name: str) -> str:
    column, transport_type = quote_name(name), substitute_types(type_name, _TRANSPORT_TYPES)
    return (
        column
        if transport_type == type_name
        else f"CAST({column}, {quote_value(transport_type)}) AS {column}"
    )


def _replace_columns(sql: str, entries: list[str], names: list[str]) -> str:
    changed = dict.fromkeys(new for new, old in zip(entries, names, strict=True) if new != old)
    return select_from(sql, f"* REPLACE ({', '.join(changed)})")


def _to_frame(
    schema: pa.Schema, columns: list[pa.ChunkedArray], types: list[str], floats: bool
) -> pd.DataFrame:
    """Empties `columns` as it goes, so that only one is ever held twice."""
    converter = ColumnConverter(schema.metadata[b"timezone"].decode(), floats)
    arrays = {}
    for position, field in enumerate(schema):
        type_name = Type.parse(types[position]) if types else Type()
        array = converter.convert_column(columns.pop(0), type_name, field.nullable)
        # Type inference would turn None into NaN, and wide integers into narrower ones.
        is_objects = array.dtype == object
        arrays[position] = pd.Series(array, dtype=object, copy=False) if is_objects else array
    frame = pd.DataFrame(arrays, copy=False)
    frame.columns = schema.names
    return frame
