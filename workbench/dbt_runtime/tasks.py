"""dbt's own tasks, run on the kept manifest and graph."""

import contextvars
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from typing import Any

from dbt.artifacts.schemas.results import RunStatus
from dbt.artifacts.schemas.run import RunResult
from networkx import DiGraph

from workbench.dbt_runtime.corrections.macros import override_macros
from workbench.dbt_runtime.manifests import clone_node, copy_nodes_into
from workbench.dbt_runtime.node import Node
from workbench.dbt_runtime.results import CANCELLED, NOT_STARTED, NodeGuard, Plan, Result
from workbench.dbt_runtime.runtime import set_flag
from workbench.dbt_runtime.selection import CachedGraph
from workbench.dbt_runtime.session import Session
from workbench.errors import WorkbenchError
from workbench.progress import report_progress

CommandGuard = Callable[[Plan], AbstractContextManager[NodeGuard | None]]

_TASKS = {
    "build": "build.BuildTask",
    "clone": "clone.CloneTask",
    "compile": "compile.CompileTask",
    "freshness": "freshness.FreshnessTask",
    "generate": "docs.generate.GenerateTask",
    "list": "list.ListTask",
    "ls": "list.ListTask",
    "run": "run.RunTask",
    "run-operation": "run_operation.RunOperationTask",
    "seed": "seed.SeedTask",
    "show": "show.ShowTask",
    "snapshot": "snapshot.SnapshotTask",
    "test": "test.TestTask",
}
# One machine has nothing to distribute over.
_UNDISTRIBUTED = {"distributed_table": "table", "distributed_incremental": "incremental"}


class _WarmTaskMixin:
    """Mixed into each task, in place of the steps whose cost grows with the project."""

    args: Any
    manifest: Any
    node_results: list[Any]
    num_nodes: int
    last_result: Any = None
    only: set[str] | None = None  # what `retry` runs, in place of a selection

    def __init__(self, session: Session, manifest: Any, result: Result, guard: CommandGuard | None):
        override_macros(manifest)
        config = session.adapter.config
        flags, states = config.args, {}
        for name in ("state", "defer_state"):
            states[name] = getattr(flags, name)
            set_flag(flags, name, None)  # or the task reads them from disk each time
        super().__init__(flags, config, manifest, catalogs=[])  # type: ignore[call-arg]
        for name, directory in states.items():
            set_flag(flags, name, directory)
            setattr(self, f"previous_{name}", session.load_state(directory))
        self.session, self.result, self.guard = session, result, guard
        self.guarded = ExitStack()
        self.node_guard: NodeGuard | None = None
        self.check_selection: Callable[[], None] = lambda: None
        # Each started node's result, or None. dbt drops those that arrive after it has cancelled.
        self.outcomes: dict[str, Any] = {}
        self.interrupted: dict[str, str] = {}  # CANCELLED or NOT_STARTED, by unique_id
        self._failed_after_cancel: set[str] = set()
        self.caller = contextvars.copy_context()
        self.hooks = [key for key in manifest.nodes if key.startswith("operation.")]

    def compile_manifest(self) -> None:
        graph = self.session.graph
        if getattr(self.args, "inline", None):
            graph = graph.copy()
            graph.add_node(self._inline_node_id)  # type: ignore[attr-defined]
        self.graph = CachedGraph(
            graph, self.manifest, self.session.project_graph, tests_block=self.args.which == "build"
        )

    def get_node_selector(self, *args: Any, **kwargs: Any) -> Any:
        # A new selector walks its whole graph, so it gets the real one afterwards.
        graph, self.graph = self.graph, CachedGraph(DiGraph(), self.manifest)
        selector = super().get_node_selector(*args, **kwargs)  # type: ignore[misc]
        self.graph = graph
        return graph.attach_to(selector)

    def get_graph_queue(self) -> Any:
        if self.only is None:
            queue = super().get_graph_queue()  # type: ignore[misc]
        else:
            from dbt.graph import GraphQueue

            only: Any = {key for key in self.only if key in self.graph.graph}
            queue = GraphQueue(self.graph.get_subset_graph(only).graph, self.manifest, only)
        self.check_selection()
        selected = queue.get_selected_nodes()
        copy_nodes_into(self.manifest, [*selected, *self.hooks])
        for name in ("functions", "sources", "unit_tests"):
            members = getattr(self.manifest, name)
            mine = (selected | getattr(self, "selected_unit_tests", set())) & members.keys()
            setattr(self.manifest, name, members | {key: clone_node(members[key]) for key in mine})
        if self.session.target.is_embedded:
            for key in selected & self.manifest.nodes.keys():
                config = self.manifest.nodes[key].config
                config.materialized = _UNDISTRIBUTED.get(config.materialized, config.materialized)
                if getattr(config, "grants", None):
                    config.grants = {}
        return queue

    def execute_with_hooks(self, selected_uids: Any) -> Any:
        plan = Plan(
            command=self.args.which,
            nodes=[Node(self.manifest.expect(key)) for key in sorted(selected_uids)],
            full_refresh=bool(self.args.full_refresh),
            empty=bool(getattr(self.args, "empty", False)),
            sample=bool(getattr(self.args, "sample", None)),
            defer=bool(getattr(self.args, "defer", False)),
            favor_state=bool(getattr(self.args, "favor_state", False)),
            result=self.result,
        )
        started = time.time()
        try:
            if self.guard:
                self.node_guard = self.guarded.enter_context(self.guard(plan))
            report_progress(f"dbt {self.result.command} on {self.result.target}", 0, self.num_nodes)
            return super().execute_with_hooks(selected_uids)  # type: ignore[misc]
        except KeyboardInterrupt:
            if self.args.which != "freshness":
                self._record_interrupt(sorted(selected_uids), time.time() - started)
            raise

    def _record_interrupt(self, selected_ids: list[str], seconds: float) -> None:
        """Give each selected node a result, so that `retry` runs exactly those that are left."""
        results = {item.node.unique_id: item for item in self.node_results if item}
        runnable = (
            node for node in map(self.manifest.expect, selected_ids) if not node.is_ephemeral_model
        )
        for node in sorted(runnable, key=lambda node: node.unique_id not in self.outcomes):
            key = node.unique_id
            if key not in self.outcomes:
                self.interrupted[key] = NOT_STARTED
                results[key] = RunResult.from_node(node, RunStatus.Skipped, "Not started.")
            elif not self.outcomes[key] or key in self._failed_after_cancel:
                self.interrupted[key] = CANCELLED
                results[key] = RunResult.from_node(node, RunStatus.Error, "Cancelled.")
            else:
                results[key] = self.outcomes[key]
        self.get_result(list(results.values()), seconds, datetime.now(UTC).replace(tzinfo=None))

    def _cancel_connections(self, pool: Any) -> None:
        self.session.adapter.connections.is_cancelled = True
        report_progress("Cancelling: waiting for the running statements to end")
        super()._cancel_connections(pool)  # type: ignore[misc]
        self.session.adapter.connections.is_cancelled = False  # The workers have ended.
        # With --fail-fast, dbt would report a node that finished meanwhile as skipped.
        reported = {item.node.unique_id for item in self.node_results}
        self.node_results += [
            outcome
            for key, outcome in self.outcomes.items()
            if outcome and key not in reported and outcome.status == RunStatus.Success
            if not outcome.node.is_ephemeral_model
        ]

    def get_hooks_by_type(self, hook_type: Any) -> Any:
        return super().get_hooks_by_type(hook_type) if self.hooks else []  # type: ignore[misc]

    def create_schemas(self, adapter: Any, required_schemas: Any) -> None:
        # Connecting creates the profile's own, and fails once if the server is out of reach.
        adapter.connections.get_thread_connection().handle  # noqa: B018
        own_schema = adapter.config.credentials.schema
        if others := {relation for relation in required_schemas if relation.schema != own_schema}:
            super().create_schemas(adapter, others)  # type: ignore[misc]

    def populate_adapter_cache(self, *args: Any) -> None:
        """The adapter looks relations up as they are named."""

    def call_runner(self, runner: Any) -> Any:
        label = f"dbt {self.result.command} on {self.result.target}: {runner.node.name}"
        steps = len(self.node_results), self.num_nodes
        if batches := getattr(runner, "batches", None):
            steps = runner.batch_idx, len(batches)
            label += f", batch {runner.batch_idx + 1:,} of {len(batches):,}"
        # This is one of dbt's threads, and the listener belongs to the caller's.
        self.caller.copy().run(report_progress, label, *steps)
        if batches:  # The batches of a model are one transaction.
            return super().call_runner(runner)  # type: ignore[misc]
        key, connections = runner.node.unique_id, self.session.adapter.connections
        self.outcomes[key] = None
        try:
            outcome = self._run_in_transaction(runner)
        except WorkbenchError as error:  # dbt's pool would wait for ever for this node's result.
            outcome = RunResult.from_node(runner.node, RunStatus.Error, str(error))
        if connections.is_cancelled and outcome.status == RunStatus.Error:
            self._failed_after_cancel.add(key)
        self.outcomes[key] = outcome
        return outcome

    def _run_in_transaction(self, runner: Any) -> Any:
        with (
            self.node_guard(Node(runner.node)) if self.node_guard else nullcontext() as transaction
        ):
            if not transaction:
                return super().call_runner(runner)  # type: ignore[misc]
            listeners = self.session.adapter.connections.statement_listeners
            listeners[runner.node.unique_id] = transaction.prepare_statement
            try:
                outcome = super().call_runner(runner)  # type: ignore[misc]
            finally:
                del listeners[runner.node.unique_id]
            if outcome.status == RunStatus.PartialSuccess:  # Its batches are all rolled back.
                outcome.status, outcome.message, outcome.batch_results = RunStatus.Error, "", None
            elif outcome.status != RunStatus.Error:
                transaction.commit()
            return outcome

    def get_result(self, *args: Any, **kwargs: Any) -> Any:
        self.last_result = super().get_result(*args, **kwargs)  # type: ignore[misc]
        return self.last_result


@cache
def get_task_class(command: str) -> Any:
    module, _, name = _TASKS[command].rpartition(".")
    stock = getattr(import_module(f"dbt.task.{module}"), name)
    if command == "run-operation":
        return stock
    return type(name, (_WarmTaskMixin, stock), {})
