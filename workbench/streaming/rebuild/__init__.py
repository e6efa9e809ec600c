"""Entered around each dbt command, so that none loses or doubles rows.

A command takes one lock on all that it writes. Each node is a transaction, and a command that
touches a stream also checks and restores that stream as a whole.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from workbench.clickhouse.cluster import include_distributed_tables
from workbench.dbt_runtime import NodeGuard, Plan, Project
from workbench.dbt_runtime.graph import ProjectGraph
from workbench.dbt_runtime.node import Node
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation, quote_value
from workbench.streaming.checkpoint import Checkpoint, Scope, list_open_checkpoints
from workbench.streaming.lease import format_tables
from workbench.streaming.lock import WriteLock, write_lock
from workbench.streaming.rebuild.plan import RebuildPlan
from workbench.streaming.rebuild.transaction import Transactions, get_written_tables
from workbench.streaming.streams import Streams, pause_writers

_GUARDED = ("build", "clone", "run", "seed", "snapshot", "test")
_MAX_NAMED_NODES = (
    100  # nodes, past which it is quicker to ask for any view than to name their tables
)


@contextmanager
def guard_command(project: Project, plan: Plan, *, force: bool) -> Iterator[NodeGuard | None]:
    """Wait for other writers, refuse what would destroy rows, and leave each table old or new."""
    if plan.command not in _GUARDED or project.warehouse.read_only:
        yield None
    elif written := _map_written_tables(project, plan):
        with _guard_writes(project, plan, written, force) as node_guard:
            yield node_guard
    else:
        rebuild_plan = _read_intent(project, plan)
        with pause_writers(
            project.warehouse, _list_compared_roots(rebuild_plan) if rebuild_plan else set()
        ):
            yield None


@contextmanager
def _guard_writes(
    project: Project, plan: Plan, written: dict[str, set[Relation]], force: bool
) -> Iterator[NodeGuard]:
    with ExitStack() as stack:
        lock, rebuild_plan = stack.enter_context(_lock_tables(project, plan, written))
        stack.enter_context(_supersede_failed_recoveries(lock, plan, written, force))
        transactions = Transactions(project, lock, written, force, has_streams=bool(rebuild_plan))
        stack.callback(transactions.close)
        if rebuild_plan:
            from workbench.streaming.rebuild.leftover_views import drop_leftover_views
            from workbench.streaming.rebuild.rebuild import guard_streams

            stack.enter_context(guard_streams(rebuild_plan, lock, force))
            stack.enter_context(drop_leftover_views(project, plan))
        yield transactions.begin


@contextmanager
def _lock_tables(
    project: Project, plan: Plan, written: dict[str, set[Relation]]
) -> Iterator[tuple[WriteLock, RebuildPlan | None]]:
    """Lock all tables at once. If the warehouse then shows that more are needed, start again."""
    nodes = [node for node in plan.nodes if node.unique_id in written]
    graph = project.load_graph()
    inputs = {table for node in nodes for table in graph.find_stored_inputs(node)}
    tables = set().union(*written.values())
    if any(node.may_create_view for node in nodes):
        tables |= _list_stream_tables(_read_intent(project, plan))
    while True:
        with write_lock(project.warehouse, *tables, watched=inputs) as lock:
            plan.result.notes += lock.recovery.notes
            if lock.waited_for:
                waited_for = format_tables(lock.waited_for)
                plan.result.notes.append(f"Waited for another writer of {waited_for}.")
            rebuild_plan = _read_intent(project, plan)
            required = lock.expired_watched | _list_stream_tables(rebuild_plan)
            if required <= tables:
                yield lock, rebuild_plan
                return
        tables |= required


@contextmanager
def _supersede_failed_recoveries(
    lock: WriteLock, plan: Plan, written: dict[str, set[Relation]], force: bool
) -> Iterator[None]:
    """Refuse to build on a half-written table, unless the command replaces it or has --force."""
    replacers = {
        table: node.unique_id
        for node in plan.nodes
        for table in written.get(node.unique_id, ())
        if node.materialization in ("table", "view", "seed")
        or (plan.full_refresh and node.get_config("full_refresh") is not False)
    }
    failures: dict[Checkpoint, WorkbenchError] = {
        c: error for c, error in lock.recovery.failures.items() if c.scope is Scope.NODE
    }
    for checkpoint, error in failures.items():
        if not force and checkpoint.roots[0] not in replacers:
            raise WorkbenchError(f"{error} To keep the rows as they are now, add --force.")
    yield
    built = {node.unique_id for node in plan.result.nodes if node.status == "success"}
    for checkpoint in failures:
        if force or replacers[checkpoint.roots[0]] in built:
            checkpoint.discard()


def _map_written_tables(project: Project, plan: Plan) -> dict[str, set[Relation]]:
    """The tables that each selected model, seed and snapshot writes, by unique_id."""
    graph = project.load_graph()
    return {
        node.unique_id: get_written_tables(project, node, graph.find_view_target(node))
        for node in plan.nodes
        if node.is_built
    }


def _read_intent(project: Project, plan: Plan) -> RebuildPlan | None:
    """None where the command touches no stream, which costs one small query to tell."""
    if not _may_stream(project, plan):
        return None
    streams = Streams(project.warehouse)
    return RebuildPlan(project, project.load_graph(), plan, streams)


def _list_compared_roots(rebuild_plan: RebuildPlan) -> set[Relation]:
    """Where a feed must pause for the selected tests to see layers that agree."""
    tested = _list_compared_tables(rebuild_plan.graph, rebuild_plan.plan.nodes)
    return set().union(*map(rebuild_plan.streams.find_shared_roots, tested))


def _list_compared_tables(graph: ProjectGraph, nodes: list[Node]) -> list[set[Relation]]:
    """For each test among `nodes` that reads several tables, those tables."""
    read = (graph.find_stored_inputs(node) for node in nodes if node.resource_type == "test")
    return [set(tables) for tables in read if len(tables) > 1]


def _list_stream_tables(rebuild_plan: RebuildPlan | None) -> set[Relation]:
    if not rebuild_plan:
        return set()
    streams = rebuild_plan.streams
    roots = streams.find_roots(rebuild_plan.reached) | _list_compared_roots(rebuild_plan)
    # Where a dead command has dropped a view, only its checkpoint tells where the stream starts.
    for checkpoint in list_open_checkpoints(streams.warehouse) if rebuild_plan.touched else ():
        if rebuild_plan.overlaps_checkpoint(checkpoint):
            roots.update(checkpoint.roots)
    return include_distributed_tables(streams.warehouse, roots) | rebuild_plan.reached


def _may_stream(project: Project, plan: Plan) -> bool:
    """Whether the command may make a view, or one so much as names a table that it uses."""
    built = [node for node in plan.nodes if node.is_built]
    if any(node.may_create_view for node in built):
        return True
    sql = "SELECT 1 FROM system.tables WHERE engine = 'MaterializedView'"
    if len(plan.nodes) <= _MAX_NAMED_NODES:
        names = {node.relation.name for node in built if node.materialization != "view"}
        for tables in _list_compared_tables(project.load_graph(), plan.nodes):
            names.update(table.name for table in tables)
        if not names:
            return False
        sql += f" AND arrayExists(n -> position(create_table_query, n) > 0, {quote_value(names)})"
    return bool(project.warehouse.fetch_value(f"{sql} LIMIT 1"))
