"""The origins of one SELECT's columns and rows, from the bindings that the resolver gives."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from workbench.lineage.origin import Origin, TableTrace, combine_origins, union_origins
from workbench.sql.aggregates import parse_aggregate
from workbench.sql.bindings import (
    Binding,
    Derived,
    Expression,
    InputColumn,
    JoinKey,
    Output,
    Query,
    TupleField,
)
from workbench.sql.matchers import expand_matcher
from workbench.sql.nodes import get_column_name, get_function_name
from workbench.sql.resolver import Select
from workbench.sql.text import WILDCARD

if TYPE_CHECKING:
    from workbench.lineage.queries import QueryTracer

_CLAUSE_ROLES = {
    "prewhere": "filters",
    "where": "filters",
    "group": "groups",
    "distinct": "groups",
    "having": "filters",
    "qualify": "filters",
    "order": "sorts",
    "distribute": "filters",
    "limit": "filters",
    "offset": "filters",
}
_DICTIONARY_LOOKUP = re.compile(r"dictGet|dictHas|dictIsIn|joinGet")


class SelectTracer:
    def __init__(self, select: Select, statement: QueryTracer) -> None:
        self._select, self._statement = select, statement
        self._row_origins: list[Origin] = []
        self._active_aliases: list[exp.Expr] = []  # those whose definition is being traced
        self._alias_origins: dict[int, Origin] = {}
        self._has_alias_cycle = False  # an alias's origin then depends on where tracing entered

    def trace_select(self) -> TableTrace:
        select = self._select
        inputs = [self._statement.trace_query(source.query) for source in select.inputs]
        self._row_origins += [trace.row_origin for trace in inputs]
        joined = [
            self.trace_binding(operand)
            for _, key in select.join_bindings
            for operand in (key.compared if isinstance(key, JoinKey) else key.operands)
        ]
        joined += [
            self._trace_node(join.args["on"]) for join in select.joins if join.args.get("on")
        ]
        self._row_origins += [origin.as_indirect("joins") for origin in joined]
        columns = [(output.name, self._trace_output(output)) for output in select.outputs]
        for key, role in _CLAUSE_ROLES.items():
            if clause := select.node.args.get(key):
                origins = [self._trace_node(clause), *self._list_positional(clause, columns)]
                self._row_origins.append(combine_origins(origins).as_indirect(role))
        if wildcards := [origin for name, origin in columns if name == WILDCARD]:
            columns = [column for column in columns if column[0] != WILDCARD]
            columns.append((WILDCARD, union_origins(wildcards)))
        trigger_ids = inputs[0].trigger_ids if inputs else ()
        return TableTrace(columns, combine_origins(self._row_origins), trigger_ids=trigger_ids)

    def trace_binding(self, binding: Binding) -> Origin:
        if isinstance(binding, InputColumn):  # the common case, before the slower `match`
            origin = self._statement.trace_query(binding.input.query).get_origin(binding.name)
            for other in binding.preceding:
                wildcard = self._statement.trace_query(other.query).by_name.get(WILDCARD)
                if wildcard and wildcard.unknown:
                    origin = replace(origin, unknown=origin.unknown + wildcard.unknown)
            return origin
        match binding:
            case Expression(select, node):
                return self._statement.get_select_tracer(select)._trace_node(node)
            case JoinKey(sides):
                return union_origins(map(self.trace_binding, sides))
            case TupleField(parent, name):
                origin = self.trace_binding(parent)
                return origin.parts.get(name) or combine_origins([origin])
            case Derived(operands, step, reason):
                unknown = Origin(unknown=(reason,) if reason else ())
                origin = combine_origins([*map(self.trace_binding, operands), unknown])
                return origin.add_step(step) if step else origin

    def _trace_output(self, output: Output) -> Origin:
        origin = self.trace_binding(binding := output.binding)
        if isinstance(binding, Expression) and not isinstance(binding.node, exp.Column | exp.Alias):
            return origin.add_step(output.name)
        return origin

    def _trace_node(self, node: exp.Expr) -> Origin:
        if isinstance(node, exp.Literal | exp.Identifier | exp.DataType | exp.WithFill):
            return Origin()  # sqlglot turns a lambda's parameters into bare identifiers
        if isinstance(node, exp.Paren):
            return self._trace_node(node.this)
        if isinstance(node, exp.Alias | exp.CTE):
            return self._trace_alias(node)
        if (matched := expand_matcher(self._select, node)) is not None:
            return combine_origins(self.trace_binding(output.binding) for output in matched)
        if isinstance(node, exp.Column):
            if any(alias.alias == node.name for alias in self._active_aliases[:-1]):
                self._has_alias_cycle = True
            origin = self.trace_binding(self._select.resolve_column(node, self._active_aliases))
            self._statement.referenced.update(origin.direct)
            return origin
        if isinstance(node, exp.Query):
            return self._trace_whole_query(self._select.resolve_subquery(node))
        return self._trace_operation(node)

    def _trace_alias(self, node: exp.Expr) -> Origin:
        if id(node) in self._alias_origins and not self._has_alias_cycle:
            return self._alias_origins[id(node)]
        self._active_aliases.append(node)
        origin = self._trace_node(node.this)
        self._active_aliases.pop()
        if not (isinstance(node.this, exp.Column) and node.this.name == node.alias):
            name = node.args["alias"].find(exp.Identifier) or node.args["alias"]
            origin = origin.add_step(self._statement.parsed.get_definition(name))
        self._alias_origins[id(node)] = origin
        return origin

    def _trace_operation(self, node: exp.Expr) -> Origin:
        function = get_function_name(node)
        if function.lower() == "count" and any(part.is_star for part in node.expressions):
            return Origin()
        if isinstance(node, exp.In) and (table := self._select.find_in_table(node)):
            return combine_origins([self._trace_node(node.this), self._trace_whole_query(table)])
        children = list(node.iter_expressions())
        origins = [self._trace_node(child) for child in children]
        if isinstance(node, exp.Dot | exp.Bracket) or function == "tupleElement":
            key = children[-1]
            if isinstance(key, exp.Literal | exp.Identifier) and key.name in origins[0].parts:
                return origins[0].parts[key.name]
        origin = combine_origins([*origins, *self._trace_implicit_operands(node, function)])
        if function == "arrayJoin":
            self._row_origins.append(origin.as_indirect("joins"))
        if isinstance(node, exp.Tuple | exp.Struct) or function == "tuple":
            return replace(origin, parts={str(n): part for n, part in enumerate(origins, 1)})
        return origin

    def _trace_implicit_operands(self, node: exp.Expr, function: str) -> list[Origin]:
        """What a call reads besides its arguments: a named window or lambda, or a dictionary."""
        if isinstance(node, exp.Window):
            windows = self._select.node.args.get("windows") or []
            return [self._trace_node(window) for window in windows if window.name == node.alias]
        if function and (definition := self._select.find_scalar(function, node)):
            return [self._trace_alias(definition)]
        if not _DICTIONARY_LOOKUP.match(function):
            return []
        database, _, name = node.expressions[0].name.replace("`", "").rpartition(".")
        dictionary = self._select.resolve_table(database, name)
        columns = self._statement.trace_query(dictionary).by_name
        attributes = (part.name for part in node.expressions[1].find_all(exp.Literal))
        # The SQL does not say which columns are the key, so any of them may be.
        key = self._trace_whole_query(dictionary).as_indirect("joins")
        return [*(columns[name] for name in attributes if name in columns), key]

    def _trace_whole_query(self, query: Query) -> Origin:
        trace = self._statement.trace_query(query)
        return combine_origins([*(origin for _, origin in trace.columns), trace.row_origin])

    def _list_positional(self, clause: exp.Expr, columns: list[tuple[str, Origin]]) -> list[Origin]:
        """The outputs that `DISTINCT`, `GROUP BY 1` or `ORDER BY ALL` stand for."""
        items = [
            item.this if isinstance(item, exp.Ordered) else item for item in clause.expressions
        ]
        is_all = clause.args.get("all") or any(item.name.upper() == "ALL" for item in items)
        if is_all or (isinstance(clause, exp.Distinct) and not clause.args.get("on")):
            outputs = self._select.node.expressions if isinstance(clause, exp.Group) else []
            measures = {get_column_name(e) for e in outputs if any(map(parse_aggregate, e.walk()))}
            return [origin for name, origin in columns if name not in measures]
        positions = [int(item.name) for item in items if item.is_int]
        return [columns[n - 1][1] for n in positions if 0 < n <= len(columns)]
