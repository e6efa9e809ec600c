"""Column lineage of one query, given the traces of the tables that it reads."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from workbench.dbt_runtime.node import EPHEMERAL_PREFIX
from workbench.errors import WorkbenchError
from workbench.lineage.origin import (
    UNUSED,
    ColumnRef,
    Origin,
    TableTrace,
    combine_origins,
    make_unknown_origin,
    union_origins,
)
from workbench.lineage.selects import SelectTracer
from workbench.sql.bindings import (
    GeneratedTable,
    Query,
    RenamedQuery,
    SetOperation,
    UnresolvedQuery,
)
from workbench.sql.parser import ParsedQuery
from workbench.sql.resolver import Select, resolve_query
from workbench.sql.text import WILDCARD

type Tables = Mapping[tuple[str, str], TableTrace]  # by database, which may be empty, and name


def trace_query(sql: str, tables: Tables, prefers_columns: bool = False) -> TableTrace:
    """The query's columns. `.row_origin` also has the columns that it names and does not use."""

    def get_table(database: str, name: str) -> Query:
        if trace := tables.get((database, name)):
            return _TracedTable(trace)
        return UnresolvedQuery(f"{database}.{name} is not a ref or a source".lstrip("."))

    try:
        tracer = QueryTracer(ParsedQuery(sql))
        # An ephemeral model is inlined as a CTE, but has a trace of its own.
        query = resolve_query(tracer.parsed.tree, get_table, prefers_columns, (EPHEMERAL_PREFIX,))
        trace = tracer.trace_query(query)
    except WorkbenchError as error:
        return TableTrace.make_unresolved(str(error))
    except (RecursionError, IndexError, re.error) as error:
        return TableTrace.make_unresolved(f"cannot resolve its SQL: {error}")
    used = (ref for _, origin in trace.columns for ref in (*origin.direct, *origin.indirect))
    unused = Origin(indirect=dict.fromkeys(sorted(tracer.referenced.difference(used)), UNUSED))
    return replace(trace, row_origin=combine_origins([trace.row_origin, unused]))


@dataclass(eq=False)
class _TracedTable(Query):
    trace: TableTrace

    def list_columns(self) -> list[str]:
        return [name for name, _ in self.trace.columns]

    def list_hidden_columns(self) -> Collection[str]:
        return self.trace.hidden


class QueryTracer:
    """Traces each query of one statement once."""

    def __init__(self, parsed: ParsedQuery) -> None:
        self.parsed = parsed
        self.referenced: set[ColumnRef] = set()  # every parent column that the SQL names
        self._traces: dict[Query, TableTrace] = {}
        self._select_tracers: dict[Select, SelectTracer] = {}

    def get_select_tracer(self, select: Select) -> SelectTracer:
        if select not in self._select_tracers:
            self._select_tracers[select] = SelectTracer(select, self)
        return self._select_tracers[select]

    def trace_query(self, query: Query) -> TableTrace:
        if query not in self._traces:
            for cte in query.ctes:  # an unused one still names columns
                self.trace_query(cte)
            self._traces[query] = self._compute_trace(query)
        return self._traces[query]

    def _compute_trace(self, query: Query) -> TableTrace:
        match query:
            case Select():
                return self.get_select_tracer(query).trace_select()
            case SetOperation(node, left, right):
                return _trace_set_operation(node, self.trace_query(left), self.trace_query(right))
            case RenamedQuery(inner, names):
                trace = self.trace_query(inner)
                origins = (origin for _, origin in trace.columns)
                return replace(trace, columns=list(zip(names, origins, strict=False)))
            case GeneratedTable(column, call):
                origin = call and self.get_select_tracer(call.select).trace_binding(call)
                return TableTrace([(column, origin or Origin())])
            case UnresolvedQuery(reason):
                return TableTrace.make_unresolved(reason)
        assert isinstance(query, _TracedTable)
        return query.trace


def _trace_set_operation(node: exp.SetOperation, left: TableTrace, right: TableTrace) -> TableTrace:
    row_origins = [left.row_origin, right.row_origin]
    compared = combine_origins(origin for _, origin in left.columns + right.columns)
    if not isinstance(node, exp.Union):
        row_origins.append(compared.as_indirect("filters"))
        return replace(left, row_origin=combine_origins(row_origins))
    if node.args.get("distinct") is not False:
        row_origins.append(compared.as_indirect("groups"))
    trigger_ids = left.trigger_ids + right.trigger_ids
    return TableTrace(_pair_columns(left, right), combine_origins(row_origins), {}, trigger_ids)


def _pair_columns(left: TableTrace, right: TableTrace) -> list[tuple[str, Origin]]:
    """A union pairs columns by position."""
    wildcards = [trace.by_name[WILDCARD] for trace in (left, right) if WILDCARD in trace.by_name]
    first, second = left.columns, right.columns
    if len(first) != len(second):
        first, second = ([c for c in side if c[0] != WILDCARD] for side in (first, second))
    if len(first) == len(second) and not any(wildcard.unknown for wildcard in wildcards):
        return [
            (name, union_origins([a, b])) for (name, a), (_, b) in zip(first, second, strict=True)
        ]
    unpaired = make_unknown_origin("the columns of a union could not be paired")
    reasons = Origin(unknown=combine_origins([unpaired, *wildcards]).unknown)
    return [(name, combine_origins([origin, reasons])) for name, origin in left.columns]
