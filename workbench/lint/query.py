"""What rules ask about a SELECT: its inputs and aggregates, and what defines a column."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from sqlglot import exp

from workbench.dbt_runtime.node import EPHEMERAL_PREFIX
from workbench.sql.aggregates import Aggregate, parse_aggregate
from workbench.sql.bindings import Binding, Expression, Input, InputColumn, JoinKey, Query
from workbench.sql.nodes import walk_without_subqueries
from workbench.sql.resolver import Select, resolve_query
from workbench.sql.text import WILDCARD, Relation
from workbench.traversal import find_reachable

if TYPE_CHECKING:
    from workbench.lint.model import Model


@dataclass(eq=False)
class _Table(Query):
    relation: Relation
    model: Model | None

    def list_columns(self) -> list[str]:
        return (self.model and self.model.columns) or [WILDCARD]


@dataclass(eq=False)
class LintInput:
    """What a FROM or a JOIN reads: a table, the branches of a subquery, or a table function."""

    join_side: str  # LEFT, RIGHT, FULL or empty
    is_final: bool
    selects: list[LintSelect]
    relation: Relation | None
    model: Model | None  # if the table is one of the model's parents


def resolve_branches(tree: exp.Query, model: Model) -> list[LintSelect]:
    """The branches of the outermost UNION in `model`'s SQL, or its only SELECT."""

    def get_table(database: str, name: str) -> Query:
        relation = Relation(database or model.context.database, name)
        return _Table(relation, next((t for t in model.tables if t.relation == relation), None))

    views: dict[Select, LintSelect] = {}

    def wrap_select(select: Select) -> LintSelect:
        if select not in views:
            views[select] = LintSelect(select, wrap_select, len(views))
        return views[select]

    return list(map(wrap_select, resolve_query(tree, get_table).list_branches()))


def list_upstream(selects: Iterable[LintSelect]) -> list[LintSelect]:
    """`selects` and all that they read."""

    def list_children(select: LintSelect) -> list[LintSelect]:
        return [inner for source in select.inputs for inner in source.selects] + select.subqueries

    return _sort_selects(find_reachable(selects, list_children))


def _sort_selects(selects: set[LintSelect]) -> list[LintSelect]:
    """In the order that they were resolved, so that messages are deterministic."""
    return sorted(selects, key=lambda select: select.index)


class LintSelect:
    def __init__(self, select: Select, wrap: Callable[[Select], LintSelect], index: int) -> None:
        self._select, self._wrap, self.index = select, wrap, index
        self.clauses = select.node.args
        self._placeholders: dict[int, tuple[exp.Column, Binding]] = {}

    @cached_property
    def inputs(self) -> list[LintInput]:
        return list(map(self._wrap_input, self._select.inputs))

    @cached_property
    def nodes(self) -> list[exp.Expr]:
        """The expressions of this SELECT, without those of its subqueries."""
        children = self._select.node.iter_expressions()
        return [node for child in children for node in walk_without_subqueries(child)]

    @cached_property
    def subqueries(self) -> list[LintSelect]:
        """The SELECTs in its expressions, and in the WITH expressions that it uses."""
        tables = exp.From | exp.Join | exp.Final | exp.Table
        queries: list[exp.Expr | None] = [
            n for n in self.nodes if isinstance(n, exp.Query) and not isinstance(n.parent, tables)
        ]
        for column in (n for n in self.nodes if isinstance(n, exp.Column) and not n.table):
            if scalar := self._select.find_scalar(column.name, column):
                queries.append(scalar.find(exp.Query))
        return [select for query in queries for select in self.list_subquery_branches(query)]

    @cached_property
    def aggregates(self) -> list[Aggregate]:
        return list(filter(None, map(parse_aggregate, self.nodes)))

    @cached_property
    def outputs(self) -> dict[str, exp.Expr]:
        """The result's columns by name. WILDCARD stands for those that are not known."""
        return {o.name: self._to_node(o.name, o.binding) for o in self._select.outputs}

    @property
    def column_names(self) -> list[str] | None:
        return None if WILDCARD in self.outputs else list(self.outputs)

    @property
    def is_grouping(self) -> bool:
        return bool(self.clauses.get("group") or self.aggregates)

    @property
    def is_deduplicating(self) -> bool:
        """Whether it has DISTINCT or LIMIT BY, which the parser reads as DISTRIBUTE BY."""
        return any(map(self.clauses.get, ("distinct", "distribute")))

    @property
    def is_inlined(self) -> bool:
        """Whether it belongs to an ephemeral parent."""
        cte = self._select.node.find_ancestor(exp.CTE)
        while cte and not cte.alias.startswith(EPHEMERAL_PREFIX):
            cte = cte.find_ancestor(exp.CTE)
        return cte is not None

    def list_subquery_branches(self, node: exp.Expr | None) -> list[LintSelect]:
        """Empty unless `node` is a query."""
        if not isinstance(node, exp.Query):
            return []
        return list(map(self._wrap, self._select.resolve_subquery(node).list_branches()))

    def list_from_chain(self) -> list[LintSelect]:
        """This SELECT, then those that it reads through FROM but not through JOIN."""
        chain = find_reachable([self], lambda s: s.inputs[0].selects if s.inputs else [])
        return [self, *_sort_selects(chain - {self})]

    def find_leftmost_input(self) -> LintInput | None:
        source = self.inputs[0] if self.inputs else None
        return source.selects[0].find_leftmost_input() if source and source.selects else source

    def find_input(self, column: exp.Column) -> LintInput | None:
        """The input that `column` comes from. None if it is an alias, or cannot be resolved."""
        binding = self._resolve_column(column, [])
        if isinstance(binding, InputColumn):
            return self.inputs[self._select.inputs.index(binding.input)]
        return None

    def follow_column(self, value: exp.Expr) -> list[tuple[LintSelect, exp.Expr]]:
        """`value` and, for as long as it only names a column, the definition of that column."""
        chain: list[tuple[LintSelect, exp.Expr]] = [(self, value)]
        aliases: list[exp.Expr] = []
        for select, node in chain:
            if isinstance(node, exp.Paren):
                chain.append((select, node.this))
            elif isinstance(node, exp.Column):
                match select._resolve_column(node, aliases):
                    case Expression(owner, alias):
                        aliases.append(alias)
                        chain.append((self._wrap(owner), alias.this))
                    case InputColumn(source, name) if output := source.query.find_output(name):
                        inner = self._wrap(source.query.list_branches()[0])
                        chain.append((inner, inner._to_node(name, output)))
        return chain

    def walk_definition(self, value: exp.Expr) -> Iterator[tuple[LintSelect, exp.Expr]]:
        """The nodes of `value` and of the columns in it, down to and including aggregates."""
        seen, pending = set(), [(self, value)]
        for start, expression in pending:
            select, node = start.follow_column(expression)[-1]
            if id(node) not in seen:
                seen.add(id(node))
                yield select, node
                if not parse_aggregate(node) and not isinstance(node, exp.Column | exp.Query):
                    pending += [(select, child) for child in node.iter_expressions()]

    def find_aggregates(self, value: exp.Expr) -> list[Aggregate]:
        return list(filter(None, (parse_aggregate(n) for _, n in self.walk_definition(value))))

    def _wrap_input(self, source: Input) -> LintInput:
        table = source.query
        relation, model = (
            (table.relation, table.model) if isinstance(table, _Table) else (None, None)
        )
        selects = list(map(self._wrap, table.list_branches()))
        return LintInput(source.join_side, source.is_final, selects, relation, model)

    def _resolve_column(self, column: exp.Column, aliases: list[exp.Expr]) -> Binding:
        inputs = self._select.inputs
        if id(column) in self._placeholders:
            binding = self._placeholders[id(column)][1]
        elif len(inputs) == 1 and self.inputs[0].relation and not self._select.defines_name(column):
            # Listing a table's columns may cost a query, and could not change the answer.
            binding = InputColumn(inputs[0], column.name)
        else:
            binding = self._select.resolve_column(column, aliases)
        while isinstance(binding, JoinKey) and len(binding.sides) == 1:
            binding = binding.sides[0]
        return binding

    def _to_node(self, name: str, binding: Binding) -> exp.Expr:
        """An output's expression. One that `*` stands for gets a column node as a placeholder."""
        if isinstance(binding, Expression):
            return binding.node.unalias()
        column = exp.column(name)
        if isinstance(binding, InputColumn):
            column = exp.column(binding.name, binding.input.alias or None)
        self._placeholders[id(column)] = column, binding
        return column
