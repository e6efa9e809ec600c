"""Resolves a query's table and column names by ClickHouse's rules.

`resolve_query` turns a parse tree into a graph of `Query` objects. Columns are resolved on demand,
each to a `Binding`, so a caller that needs only the tables never asks for their columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sqlglot import exp

from workbench.sql.bindings import (
    Binding,
    Derived,
    Expression,
    GeneratedTable,
    Input,
    InputColumn,
    JoinKey,
    Output,
    Query,
    RenamedQuery,
    SetOperation,
    TupleField,
    UnresolvedQuery,
)
from workbench.sql.matchers import expand_matcher
from workbench.sql.nodes import get_column_name, get_function_name, is_descendant
from workbench.sql.scope import WithScope
from workbench.sql.text import WILDCARD

PREFER_COLUMNS_SETTING = "prefer_column_name_to_alias"
_CONSTANTS = ("inf", "nan", "current_timestamp")
_GENERATED_COLUMNS = {"numbers": "number", "zeros": "zero", "one": "dummy"}
_GENERATED_COLUMNS |= dict.fromkeys(("generate_series", "generateSeries"), "generate_series")

type IsHidden = Callable[[exp.Expr], bool]  # whether a definition is invisible to a name


def resolve_query(
    tree: exp.Expr,
    get_table: Callable[[str, str], Query],
    prefers_columns: bool = False,
    external_prefix: tuple[str, ...] = (),
) -> Query:
    """`get_table` takes a database, which may be empty, and a name.

    It is also asked for the CTEs whose names start with `external_prefix`. `prefers_columns` is the
    initial value of `prefer_column_name_to_alias`.
    """
    return _Context(get_table, prefers_columns, external_prefix).resolve_query(tree)


@dataclass(eq=False)
class _Cte:
    node: exp.CTE
    query: Query | None = None
    context: _Context = field(init=False)
    is_being_resolved: bool = False

    @property
    def is_recursive(self) -> bool:
        return bool(self.node.parent and self.node.parent.args.get("recursive"))

    def resolve(self) -> Query:
        if self.is_being_resolved:
            return UnresolvedQuery(f"{self.node.alias} is recursive")
        if self.query is None:
            self.is_being_resolved = True
            self.query = _rename_columns(self.context.resolve_query(self.node.this), self.node)
            self.is_being_resolved = False
        return self.query


@dataclass(frozen=True)
class _Context:
    """What a query inherits from the queries around it."""

    get_table: Callable[[str, str], Query]
    prefers_columns: bool
    external_prefix: tuple[str, ...]
    ctes: WithScope[_Cte] = field(default_factory=WithScope)
    scalars: WithScope[exp.Expr] = field(default_factory=WithScope)  # WITH expression AS name
    outer: Select | None = None  # whose columns a correlated subquery can read

    def resolve_query(self, node: exp.Expr) -> Query:
        if not isinstance(node, exp.Query):
            return UnresolvedQuery("its SQL is not a SELECT")
        context, ctes = self._enter_query(node)
        queries = [cte.resolve() for cte in ctes]  # in order, so that a long chain does not recurse
        query: Query
        if isinstance(node, exp.Select):
            query = Select(node, context)
        elif isinstance(node, exp.SetOperation):
            query = SetOperation(node, *map(context.resolve_query, (node.left, node.right)))
        else:
            query = context.resolve_query(node.this)
        query.ctes = [*queries, *query.ctes]
        return query

    def resolve_table(self, database: str, name: str) -> Query:
        def is_being_defined(cte: _Cte) -> bool:
            return cte.is_being_resolved and not cte.is_recursive

        if not database and (cte := self.ctes.find_item(name, is_being_defined)):
            return cte.resolve()
        if database == "system" and name in _GENERATED_COLUMNS:
            return GeneratedTable(_GENERATED_COLUMNS[name])
        return self.get_table(database, name)

    def _enter_query(self, node: exp.Query) -> tuple[_Context, list[_Cte]]:
        context = self
        for setting in node.args.get("settings") or []:
            if setting.this.name == PREFER_COLUMNS_SETTING:
                is_on = setting.expression.sql().lower() in ("1", "true")
                context = replace(context, prefers_columns=is_on)
        if not node.ctes:
            return context, []
        scalars = WithScope(_get_scalars(node), self.scalars)
        ctes = {
            cte.alias: _Cte(cte)
            for cte in node.ctes
            if not cte.args.get("scalar") and not cte.alias.startswith(self.external_prefix)
        }
        context = replace(context, ctes=WithScope(ctes, self.ctes), scalars=scalars)
        for cte in ctes.values():
            cte.context = context
        return context, list(ctes.values())


class Select(Query):
    def __init__(self, node: exp.Select, context: _Context) -> None:
        self.node, self._context = node, context
        self._subqueries: dict[int, Query] = {}
        self.joins: list[exp.Join] = node.args.get("joins") or []
        source = node.args.get("from_")
        self.inputs = [self._resolve_input(source.this, "")] if source else []
        self.inputs += [
            self._resolve_input(j.this, j.side) for j in self.joins if j.kind != "ARRAY"
        ]

    def list_columns(self) -> list[str]:
        names = [output.name for output in self.outputs]
        return [name for name in names if name != WILDCARD] + [WILDCARD] * (WILDCARD in names)

    def list_branches(self) -> list[Select]:
        return [self]

    def find_output(self, column: str) -> Binding | None:
        if binding := next((o.binding for o in self.outputs if o.name == column), None):
            return binding
        return self._find_unlisted_column([column]) if WILDCARD in self.column_names else None

    @cached_property
    def outputs(self) -> list[Output]:
        return [
            output
            for item in self.node.expressions
            for matched in [expand_matcher(self, item)]
            for output in ([self._build_output(item)] if matched is None else matched)
        ]

    def resolve_table(self, database: str, name: str) -> Query:
        return self._context.resolve_table(database, name)

    def resolve_subquery(self, node: exp.Expr) -> Query:
        """A query that stands in one of this SELECT's expressions."""
        if id(node) not in self._subqueries:
            self._subqueries[id(node)] = replace(self._context, outer=self).resolve_query(node)
        return self._subqueries[id(node)]

    def resolve_column(self, column: exp.Column, active: Sequence[exp.Expr] = ()) -> Binding:
        """What `column` refers to. `active` has the aliases through which the caller reached it.

        Within an alias's own definition, its name means the input column.
        """
        path = [part.name for part in column.parts]

        def is_hidden(definition: exp.Expr) -> bool:
            return any(definition is node for node in active) or is_descendant(column, definition)

        def find_column() -> Binding | None:
            return self._find_column(path, self.inputs, self.join_columns, is_hidden)

        alias = self.aliases.get(path[0])
        binding = self._find_qualified_column(path) if len(path) > 1 else None
        if not binding and self._context.prefers_columns:
            binding = find_column()
        if not binding and alias and not is_hidden(alias):
            binding = _bind_fields(Expression(self, alias), path[1:])
        if binding := binding or find_column():
            return binding
        if scalar := self._context.scalars.find_item(path[0], is_hidden):
            return _bind_fields(Expression(self, scalar), path[1:])
        if path[0].lower() in _CONSTANTS:
            return Derived()
        if binding := self._find_unlisted_column(path):
            return binding
        if self._context.outer:
            return self._context.outer.resolve_column(column, active)
        return Derived(unknown_reason=f"no input has a column {'.'.join(path)}")

    def find_scalar(self, name: str, user: exp.Expr) -> exp.Expr | None:
        """The `WITH expression AS name` that is visible to the node `user`."""
        return self._context.scalars.find_item(name, lambda scalar: is_descendant(user, scalar))

    def find_in_table(self, node: exp.In) -> Query | None:
        """The table or CTE in `x IN name`. None if the right side is anything else."""
        name = node.args.get("field")
        if not isinstance(name, exp.Column) or self.defines_name(name):
            return None
        if self._find_column([name.name], self.inputs, self.join_columns, lambda _: False):
            return None
        return self.resolve_table(name.table, name.name)

    def defines_name(self, column: exp.Column) -> bool:
        """Whether an alias or a WITH expression has that name."""
        name = column.parts[0].name
        return name in self.aliases or self.find_scalar(name, column) is not None

    def expand_star(self, table: str = "") -> list[Output]:
        """The columns of `*`, with the keys of USING once and first, or of `table.*`."""
        joined = {} if table else self.join_columns
        keys = {name: key for name, key in joined.items() if isinstance(key, JoinKey)}
        return [Output(name, key, name) for name, key in keys.items()] + [
            Output(self._name_output(source.alias, name), InputColumn(source, name), name)
            for source in self.inputs
            if table in ("", source.alias)
            for name in source.query.list_columns()
            if name not in keys
        ]

    @cached_property
    def aliases(self) -> dict[str, exp.Expr]:
        """An alias is visible in the whole SELECT, wherever it is defined."""
        boundaries = (exp.Query, exp.With, exp.WithFill)
        nodes = self.node.dfs(prune=lambda n: n is not self.node and isinstance(n, boundaries))
        return _get_scalars(self.node) | {
            node.alias: node
            for node in nodes
            if isinstance(node, exp.Alias)
            and node.parent
            and not isinstance(node.parent, exp.Join)  # an ARRAY JOIN element is a column
            and get_function_name(node.parent) != "REPLACE"
        }

    @cached_property
    def join_bindings(self) -> list[tuple[str, JoinKey | Derived]]:
        """The keys of USING and the elements of ARRAY JOIN, in order."""
        found: list[tuple[str, JoinKey | Derived]] = []
        input_count = 1
        for join in self.joins:
            left_inputs = self.inputs[:input_count]
            if join.kind == "ARRAY":
                for item in [join.this, *join.expressions]:
                    found += _bind_array_elements(Expression(self, item), left_inputs)
                continue
            right_input, input_count = self.inputs[input_count], input_count + 1
            for name in (key.name for key in join.args.get("using") or []):
                left = self._bind_join_side(name, left_inputs, dict(found))
                right: Binding = InputColumn(right_input, name)
                sides = {"RIGHT": [right], "FULL": [left, right]}.get(join.side, [left])
                found.append((name, JoinKey(sides, [left, right])))
        return found

    @cached_property
    def join_columns(self) -> dict[str, JoinKey | Derived]:
        return dict(self.join_bindings)

    def _bind_join_side(
        self, name: str, inputs: list[Input], joined: dict[str, JoinKey | Derived]
    ) -> Binding:
        if binding := self._find_column([name], inputs, joined, lambda _: False):
            return binding
        if name in self.aliases:
            return Expression(self, self.aliases[name])
        missing = Derived(unknown_reason=f"no input has a column {name}")
        return self._find_unlisted_column([name], inputs) or missing

    def _resolve_input(self, node: exp.Expr, join_side: str) -> Input:
        table = node.this if isinstance(node, exp.Final) else node
        if isinstance(table, exp.Subquery):
            query = _rename_columns(self._context.resolve_query(table.this), table)
        elif isinstance(table.this, exp.Identifier):
            query = self.resolve_table(table.text("db"), table.name)
        else:
            query = self._resolve_table_function(table.this or table)
        return Input(table.alias_or_name, query, table is not node, join_side)

    def _resolve_table_function(self, call: exp.Expr) -> Query:
        function = get_function_name(call) or call.key
        if function == "view":
            return self._context.resolve_query(call.expressions[0])
        if function in _GENERATED_COLUMNS:
            arguments = Expression(Select(exp.Select(), self._context), call)
            return GeneratedTable(_GENERATED_COLUMNS[function], arguments)
        return UnresolvedQuery(f"the columns of {function}() are not known")

    def _build_output(self, item: exp.Expr) -> Output:
        name = get_column_name(item)
        if isinstance(item, exp.Column) and any(item.table == i.alias for i in self.inputs):
            name = self._name_output(item.table, item.name) if item.table else name
        return Output(name, Expression(self, item))

    def _name_output(self, table: str, column: str) -> str:
        """A column keeps its table's name as a prefix if it would be ambiguous without."""
        if column == WILDCARD or not table:
            return column
        is_unique = True
        if len(self.inputs) > 1:
            owners = [source.alias for source in self.inputs if column in source.query.column_names]
            is_unique = len(owners) < 2 or (len(self.inputs) == 2 and owners[0] == table)
        return column if is_unique and column not in self.aliases else f"{table}.{column}"

    def _find_qualified_column(self, path: list[str]) -> Binding | None:
        """For `table.column` or `database.table.column`."""
        for length in (1, 2):
            for source in self.inputs:
                if (rest := path[length:]) and source.alias == path[length - 1]:
                    names = source.query.column_names
                    for name, fields in _split_path(rest):
                        if name in names or (name == rest[0] and WILDCARD in names):
                            return _bind_fields(InputColumn(source, name), fields)
        return None

    def _find_column(
        self,
        path: list[str],
        inputs: list[Input],
        joined: dict[str, JoinKey | Derived],
        is_hidden: IsHidden,
    ) -> Binding | None:
        """A column that a join defines or an input lists. The leftmost input takes precedence."""
        readings = _split_path(path)
        for name, fields in readings:
            if binding := joined.get(name):
                definitions = binding.operands if isinstance(binding, Derived) else binding.sides
                if not any(isinstance(d, Expression) and is_hidden(d.node) for d in definitions):
                    return _bind_fields(binding, fields)
        for index, source in enumerate(inputs):
            for name, fields in readings:
                if name in source.query.column_names:
                    return _bind_fields(InputColumn(source, name, inputs[:index]), fields)
        return None

    def _find_unlisted_column(
        self, path: list[str], inputs: Sequence[Input] = ()
    ) -> Binding | None:
        """A column that no input lists must be in the one input whose list is incomplete."""
        found = [
            source for source in inputs or self.inputs if WILDCARD in source.query.column_names
        ]
        if len(found) > 1:
            reason = f"{path[0]} may come from several tables whose columns are not known"
            return Derived(unknown_reason=reason)
        return _bind_fields(InputColumn(found[0], path[0]), path[1:]) if found else None


def _get_scalars(node: exp.Query) -> dict[str, exp.Expr]:
    return {cte.alias: cte for cte in node.ctes if cte.args.get("scalar")}


def _rename_columns(query: Query, node: exp.Expr) -> Query:
    return RenamedQuery(query, node.alias_column_names) if node.alias_column_names else query


def _split_path(path: list[str]) -> list[tuple[str, list[str]]]:
    """Each reading of `a.b.c` as a column and its tuple fields, the longest column name first."""
    return [(".".join(path[:length]), path[length:]) for length in range(len(path), 0, -1)]


def _bind_fields(binding: Binding, fields: list[str]) -> Binding:
    for name in fields:
        binding = TupleField(binding, name)
    return binding


def _bind_array_elements(item: Expression, inputs: list[Input]) -> list[tuple[str, Derived]]:
    """A Nested column is stored as one array per field, and ARRAY JOIN unnests them all."""
    array = item.node.unalias()
    prefix, name = f"{get_column_name(array)}.", get_column_name(item.node)
    fields = [
        (f"{name}.{column.removeprefix(prefix)}", Derived([InputColumn(source, column)]))
        for source in (inputs if isinstance(array, exp.Column) else ())
        for column in source.query.list_columns()
        if column.startswith(prefix)
    ]
    return fields or [(name, Derived([item]))]
