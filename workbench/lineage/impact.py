"""What depends on a node or a column."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from workbench.dbt_runtime.node import get_resource_type
from workbench.lineage import tables
from workbench.lineage.flow import DataFlowGraph, sort_topologically
from workbench.lineage.origin import UNUSED, ColumnRef, Origin
from workbench.lineage.traces import get_column_origin, trace_nodes

if TYPE_CHECKING:
    from pandas import DataFrame

_DEPENDENCY_ORDER = ("direct", "indirect", "unknown")
_KIND_ORDER = ("model", "snapshot", "column", "exposure", "test", "unit_test")
_ONE_COLUMN_TESTS = ("unique", "not_null", "accepted_values")


class Effect(NamedTuple):
    dependency: str
    how: str


def _find_strongest(effects: list[Effect]) -> Effect | None:
    return min(effects, key=lambda effect: _DEPENDENCY_ORDER.index(effect.dependency), default=None)


class Impact:
    """Propagates a change to `columns` of `start` downstream. `whole` means the entire node."""

    def __init__(self, flow: DataFlowGraph, start: str, columns: list[str], whole: bool) -> None:
        self.flow, self.start = flow, start
        descendants = sort_topologically(flow.graph.subgraph(flow.find_downstream([start])))
        traced = [key for key in descendants if not (whole and get_resource_type(key) == "test")]
        self.traces = trace_nodes(flow, [key for key in traced if not self._is_simple_test(key)])
        self.columns = {(start, column): Effect("direct", "") for column in columns}
        self.nodes = {start: Effect("direct", "")}
        self.rows: dict[str, Effect] = {}  # nodes that would have other rows, so in all columns
        self._changed: dict[str, list[str]] = {start: columns}
        if not whole:
            self._check_merge_key(start)
        for key in descendants:
            if key != start and (effect := self._visit_node(key, whole)):
                self.nodes[key] = effect

    def _visit_node(self, key: str, whole: bool) -> Effect | None:
        parents = [parent for parent in self.flow.graph.pred[key] if parent in self.nodes]
        if not parents:
            return None
        effects = self._propagate_change(key, parents) if key in self.traces else []
        if whole:
            return Effect("direct", f"reads {self.flow.get_label(parents[0])}")
        for parent in (parent for parent in parents if parent in self.rows):
            how = f"reads the rows of {self.flow.get_label(parent)}"
            effects.append(self.rows.setdefault(key, Effect(self.rows[parent].dependency, how)))
        if self._is_simple_test(key):
            effects += self._list_effects(
                Origin({(parents[0], self._get_tested_column(key)): ()}), "tests"
            )
        elif key not in self.traces:
            effects += [
                Effect(self.nodes[p].dependency, f"reads {self.flow.get_label(p)}") for p in parents
            ]
        return _find_strongest(effects)

    def _propagate_change(self, key: str, parents: list[str]) -> list[Effect]:
        """Mark the node's columns and rows. Returns each way in which it is affected."""
        trace, effects = self.traces[key], []
        if get_resource_type(key) == "test":  # only the rows that a test finds matter
            row_hits = self._list_effects(
                Origin(dict.fromkeys(trace.row_origin.indirect, ())), "tests"
            )
            return row_hits + self._list_effects(Origin(unknown=trace.row_origin.unknown))
        inherited = [c for p in parents for c in self._changed.get(p, ()) if trace.find_unlisted(c)]
        unlisted = [c for c in inherited if all(c not in self.traces[p].by_name for p in parents)]
        for column in dict.fromkeys([*trace.by_name, *unlisted]):
            if effect := _find_strongest(
                self._list_effects(get_column_origin(self.traces, key, column))
            ):
                self.columns[key, column] = effect
                self._changed.setdefault(key, []).append(column)
                effects.append(effect)
        row_effects = self._list_effects(trace.row_origin)
        if effect := _find_strongest([e for e in row_effects if not e.how.endswith(UNUSED)]):
            self.rows[key] = effect
        self._check_merge_key(key)
        return effects + row_effects

    def _list_effects(self, origin: Origin, verb: str = "from") -> list[Effect]:
        effects = [Effect("unknown", reason) for reason in origin.unknown]
        for ref in (ref for ref in origin.direct if ref in self.columns):
            effects.append(
                Effect(self.columns[ref].dependency, f"{verb} {self._format_column(ref)}")
            )
        for ref in (ref for ref in origin.indirect if ref in self.columns):
            dependency = "unknown" if self.columns[ref].dependency == "unknown" else "indirect"
            effects.append(Effect(dependency, f"{self._format_column(ref)} {origin.indirect[ref]}"))
        return effects

    def _check_merge_key(self, key: str) -> None:
        """A merging engine or a `unique_key` groups a table's rows by its own columns."""
        node = self.flow.nodes[key]
        keys = node.get_key_config("unique_key")
        family, arguments = node.engine_family
        if family not in (None, "MergeTree"):
            keys += node.get_key_config("order_by") + arguments
        used = {
            (key, column): "groups" for column in tables.find_named_columns(keys, self.traces[key])
        }
        if effect := _find_strongest(self._list_effects(Origin(indirect=used))):
            self.rows.setdefault(key, effect)

    def _is_simple_test(self, key: str) -> bool:
        """Whether it reads one named column, which saves compiling it."""
        node = self.flow.nodes[key]
        generic = node.generic_test
        is_builtin = generic and generic.name in _ONE_COLUMN_TESTS and not generic.namespace
        return bool(
            is_builtin
            and self._get_tested_column(key).isidentifier()
            and not node.get_config("where")
        )

    def _get_tested_column(self, key: str) -> str:
        test = self.flow.nodes[key].generic_test
        return test.column_name if test else ""

    def _format_column(self, ref: ColumnRef) -> str:
        return f"{self.flow.get_label(ref[0])}.{ref[1]}"

    def _iterate_records(self) -> Iterator[tuple[str, ...]]:
        found = [(get_resource_type(key), key, "", effect) for key, effect in self.nodes.items()]
        found += [("column", key, name, effect) for (key, name), effect in self.columns.items()]
        for kind, key, column, effect in found:
            if key != self.start:
                owner = self.flow.nodes.find_owner(self.flow.nodes[key])
                yield kind, self.flow.get_label(key), column, *effect, owner, key

    def to_frame(self) -> DataFrame:
        import pandas as pd

        rank = {kind: index for index, kind in enumerate(_KIND_ORDER)}
        records = sorted(self._iterate_records(), key=lambda record: rank.get(record[0], len(rank)))
        names = ["kind", "name", "column", "dependency", "how", "owner", "unique_id"]
        return pd.DataFrame(records, columns=names)
