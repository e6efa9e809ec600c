"""Makes one dbt node all or nothing: a checkpoint before it first changes a table in place.

A node that only swaps in a finished table, or replaces a view, needs none and costs no query.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from workbench.clickhouse import QueryError, Warehouse
from workbench.clickhouse.ddl import drop_table
from workbench.clickhouse.relations import fetch_tables
from workbench.dbt_runtime import Project
from workbench.dbt_runtime.node import Node
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation
from workbench.sql.writes import Write, parse_written_tables
from workbench.streaming.checkpoint import Checkpoint, Scope, can_copy
from workbench.streaming.lock import WriteLock
from workbench.streaming.rebuild.plan import is_inner
from workbench.streaming.recovery import TEMPORARY_SUFFIX, drop_temporary_tables, find_changed
from workbench.streaming.streams import Streams, fetch_definitions


class Transactions:
    """One command's nodes. `written` has the tables of each, by unique_id."""

    def __init__(
        self,
        project: Project,
        lock: WriteLock,
        written: dict[str, set[Relation]],
        force: bool,
        *,
        has_streams: bool,
    ) -> None:
        self.warehouse: Warehouse = project.warehouse
        self.graph, self.lock, self.written = project.load_graph(), lock, written
        self.force, self.has_streams = force, has_streams
        self.open: set[Transaction] = set()
        # Several nodes may write to one table of a stream, so they take turns.
        self.stream_mutex = threading.Lock()

    @contextmanager
    def begin(self, node: Node) -> Iterator[Transaction | None]:
        """Called on dbt's worker thread. The node is rolled back unless it commits."""
        if node.unique_id not in self.written:
            yield None
            return
        self.open.add(transaction := Transaction(self, node))
        with transaction.resources:
            try:
                yield transaction
            finally:
                transaction.finish()
                self.open.remove(transaction)

    def close(self) -> None:
        """Leave a node that could not be rolled back to the lock's next holder."""
        self.lock.unfinished |= bool(self.open)


class Transaction:
    def __init__(self, command: Transactions, node: Node) -> None:
        self._command, self._warehouse, self._node = command, command.warehouse, node
        self._tables = command.written[node.unique_id]
        self._seen: set[Relation] = set()
        self._checkpoints: list[Checkpoint] = []
        self._has_written = self._is_committed = self._has_stream_mutex = False
        self.resources = ExitStack()

    def prepare_statement(self, sql: str) -> None:
        """Called before dbt sends each statement of the node."""
        if not (write := parse_written_tables(sql)):
            return
        self._command.lock.confirm_if_stalled()
        self._has_written = True
        default = self._warehouse.profile().get("schema") or "default"
        for table in (Relation(database or default, name) for database, name in write.tables):
            owner = Relation(table.database, TEMPORARY_SUFFIX.sub("", table.name))
            if table != owner and owner in self._tables and write.if_not_exists:
                drop_table(self._warehouse, table)  # dbt would add to an earlier run's rows.
            elif table in self._tables - self._seen and not self._is_atomic(write):
                self._seen.add(table)
                self._take_checkpoint(table)

    def commit(self) -> None:
        self._is_committed = True

    def finish(self) -> None:
        if self._has_written:
            self._command.lock.confirm_if_stalled()  # A new holder has already undone the node.
        for checkpoint in reversed(self._checkpoints):
            if not self._is_committed:
                checkpoint.restore(find_changed(checkpoint))
            checkpoint.discard()
        if self._has_written and not self._is_committed:
            drop_temporary_tables(self._warehouse, self._tables)

    def _is_atomic(self, write: Write) -> bool:
        """Whether the statement, once done, leaves nothing to undo."""
        if write.verb == "exchange":
            # A microbatch model's full refresh swaps in its first batch only.
            return self._node.get_config("incremental_strategy") != "microbatch"
        return write.is_metadata_only or write.object_type in ("view", "dictionary")

    def _take_checkpoint(self, table: Relation) -> None:
        node = self._node
        remedy = f"build -s {node.name}+ --full-refresh"
        checkpoint = Checkpoint(self._warehouse, [table], [], remedy=remedy, scope=Scope.NODE)
        exists = self._warehouse.fetch_value(f"EXISTS {table}")
        reached = {table}
        if streams := self._enter_stream(table) if exists or node.may_create_view else None:
            reached = streams.find_downstream(reached)
            inputs = self._command.graph.find_stored_inputs(node) if node.may_create_view else ()
            checkpoint.roots += sorted(streams.find_roots([*reached, *inputs]) - {table})
        if exists:
            self._copy_tables(checkpoint, reached, streams)
        else:
            checkpoint.layers.append(table)
        if checkpoint.layers:
            self._checkpoints.append(checkpoint)
            checkpoint.save()

    def _enter_stream(self, table: Relation) -> Streams | None:
        """If the table is or becomes part of a stream, wait for other nodes that write to one."""
        if not self._command.has_streams:
            return None
        if not self._has_stream_mutex:
            if not (
                self._node.may_create_view or Streams(self._warehouse).filter_streaming([table])
            ):
                return None
            self.resources.enter_context(self._command.stream_mutex)
            self._has_stream_mutex = True
        return Streams(self._warehouse)

    def _copy_tables(
        self, checkpoint: Checkpoint, reached: set[Relation], streams: Streams | None
    ) -> None:
        warehouse = self._warehouse
        found = fetch_tables(warehouse, reached)
        # A Distributed table's rows are in its local table.
        shards = {table.local for table in found.values() if table.local} - self._seen
        self._seen |= shards
        for table in filter(can_copy, (found | fetch_tables(warehouse, shards)).values()):
            layer = streams.layers.get(table.relation) if streams else None
            views = [view.relation for view in layer.views] if layer else []
            name = views[0] if is_inner(table.relation) else table.relation
            try:
                checkpoint.copy_table(name, table.relation)
            except QueryError as error:
                if self._command.force:
                    continue
                checkpoint.discard()
                raise WorkbenchError(describe_copy_failure(name, error)) from None
            checkpoint.layers.append(name)
            if views:
                checkpoint.views |= {
                    v: d.create for v, d in fetch_definitions(warehouse, views).items()
                }


def describe_copy_failure(table: Relation, error: QueryError) -> str:
    return (
        f"{table.label} was not changed, because no copy could be made to restore after a failure: "
        f"{error} A Replicated table needs {{uuid}} in its Keeper path. "
        "Add --force to build without a copy."
    )


def get_written_tables(project: Project, node: Node, view_target: Node | None) -> set[Relation]:
    """A node's own table, the local table of a Distributed one, and the target of its view."""
    own = node.relation
    written = {own, view_target.relation} if view_target else {own}
    if node.materialization.startswith("distributed_"):
        profile = project.warehouse.profile()
        prefix, suffix = profile.get("local_db_prefix", ""), profile.get("local_suffix", "local")
        prefix += "_" if prefix and not prefix.endswith("_") else ""
        suffix = f"_{suffix}" if suffix and not suffix.startswith("_") else suffix
        written.add(Relation(prefix + own.database, own.name + suffix))
    return written
