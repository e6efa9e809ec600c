"""One command that changes a stream: checked before, and left right or as it was."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from workbench.clickhouse.cluster import sync_stream_replicas
from workbench.clickhouse.relations import fetch_tables
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation
from workbench.streaming.checkpoint import Checkpoint, Scope, list_open_checkpoints, recreate_view
from workbench.streaming.lock import WriteLock
from workbench.streaming.rebuild import refusals, view_compatibility
from workbench.streaming.rebuild.checkpoints import Checkpoints
from workbench.streaming.rebuild.plan import RebuildPlan, is_inner
from workbench.streaming.rebuild.review import Review
from workbench.streaming.rebuild.sources import (
    LayerAction,
    RecreatedSource,
    is_query_empty,
    record_origin,
)
from workbench.streaming.reconcile import history
from workbench.streaming.streams import Streams, fetch_definitions, get_write_fingerprint

LayerActions = dict[RecreatedSource, LayerAction]


@contextmanager
def guard_streams(rebuild_plan: RebuildPlan, lock: WriteLock, force: bool) -> Iterator[None]:
    """The caller holds `lock` on the streams that `rebuild_plan` reaches."""
    if not force:
        refusals.raise_refusals(
            [reason for rule in refusals.RULES for reason in rule(rebuild_plan)]
        )
    sync_stream_replicas(
        rebuild_plan.streams.warehouse, rebuild_plan.streams.find_roots(rebuild_plan.reached)
    )
    if not rebuild_plan.touched:
        yield
        return
    rebuild = _Rebuild(rebuild_plan, lock, force)
    rebuild.begin()
    try:
        yield
    except BaseException:
        rebuild.finish(interrupted=True)
        raise
    rebuild.finish(interrupted=False)
    lock.confirm_held()


class _Rebuild:
    def __init__(self, rebuild_plan: RebuildPlan, lock: WriteLock, force: bool) -> None:
        self.rebuild_plan, self.old, self.result = (
            rebuild_plan,
            rebuild_plan.streams,
            rebuild_plan.plan.result,
        )
        self.warehouse, self.lock, self.force = self.old.warehouse, lock, force
        self.irreplaceable = refusals.find_irreplaceable_layers(rebuild_plan)
        if not force:
            refusals.raise_refusals(
                list(refusals.find_history_losses(rebuild_plan, self.irreplaceable))
            )
        self.views = [
            name for name, v in self.old.views.items() if v.target in rebuild_plan.reached
        ]
        self.earlier = history.fetch_earlier_queries(self.warehouse, self.views)
        self.sources = [
            RecreatedSource(rebuild_plan, relation) for relation in sorted(rebuild_plan.recreated)
        ]
        # These could not be restored, so their streams are repaired.
        self.abandoned = [
            c
            for c in list_open_checkpoints(self.warehouse)
            if c.scope is Scope.STREAM and rebuild_plan.overlaps_checkpoint(c)
        ]
        self.checkpoints = Checkpoints(rebuild_plan, force)
        self.roots = self.old.find_roots(rebuild_plan.reached) - rebuild_plan.built.keys()
        self.activity = get_write_fingerprint(self.warehouse, self.roots)

    def begin(self) -> None:
        """From here until `finish` ends, whoever takes a lock next goes back to the checkpoints."""
        self.lock.unfinished = True
        try:
            self.checkpoints.create_all()
        except WorkbenchError:
            self.checkpoints.discard()
            self.lock.unfinished = False
            raise

    def finish(self, interrupted: bool) -> None:
        self.lock.confirm_if_stalled()  # A new holder has already restored the checkpoints.
        sync_stream_replicas(self.warehouse, self.old.find_roots(self.rebuild_plan.reached))
        if self.sources:  # One that only lacked its view has got it back, and is a layer again.
            filled = Streams(self.warehouse).layers
            self.sources = [source for source in self.sources if source.relation not in filled]
        made = self._ended_in("success")
        broken = self._find_broken_layers(
            self.rebuild_plan.built if interrupted else self._ended_in("error")
        )
        # A stream that goes back anyway takes its source with it.
        going_back = self.old.find_upstream(broken)
        courses = {s: s.choose_action() for s in self.sources if s.relation in made - going_back}
        restored = self._roll_back(broken | self._find_outdated_layers(courses))
        now = replace(self.rebuild_plan, streams=self._reattach_views())
        self._review_layers(now, restored, courses)
        self._record_origins(now, made, restored)
        for checkpoint in self.abandoned:
            if self.result.success and _is_repaired(now, checkpoint):
                checkpoint.discard()
        self.checkpoints.discard()
        self.lock.unfinished = False

    def _ended_in(self, status: str) -> set[Relation]:
        keys = {node.unique_id for node in self.result.nodes if node.status == status}
        return {here for here, node in self.rebuild_plan.built.items() if node.unique_id in keys}

    def _find_broken_layers(self, failed: Iterable[Relation]) -> set[Relation]:
        """The layers whose model failed, or whose view does not fit what was built."""
        broken = set(map(self.old.get_storage, failed)) & self.old.layers.keys()
        facts = fetch_tables(self.warehouse, [*self.rebuild_plan.reached, *self.views])
        faults = list(
            view_compatibility.find_failing_views(self.rebuild_plan, self.checkpoints.before, facts)
        )
        if not self.force:
            faults += view_compatibility.find_column_mismatches(self.rebuild_plan, facts, broken)
        for target, message in faults:
            broken.add(target)
            self.result.add_error(message)
        return broken

    def _find_outdated_layers(self, courses: LayerActions) -> set[Relation]:
        """Layers that no longer match their rebuilt source, and may not be recomputed unasked."""
        outdated: set[Relation] = set()
        for source, course in courses.items():
            if course is LayerAction.UNDECIDED and not self.force:
                outdated.update(layer.target for layer in source.layers)
                name, below = (
                    source.node.name,
                    ", ".join(map(self.rebuild_plan.get_model_name, source.layers)),
                )
                selector = self.rebuild_plan.build_selector(source.layers)
                self.result.add_error(
                    f"Rebuilding {name} fires no view, and {below} would keep rows that it no "
                    "longer has, which may be history. To compute them from the new rows, run "
                    f"`run -s {name} {selector} --full-refresh`. To keep them, add --force."
                )
        return outdated

    def _review_layers(
        self, now: RebuildPlan, restored: set[Relation], courses: LayerActions
    ) -> None:
        others_wrote = get_write_fingerprint(self.warehouse, self.roots) != self.activity
        suspect = [table for checkpoint in self.abandoned for table in checkpoint.layers]
        for source, course in courses.items():
            if course is LayerAction.RECOMPUTE:
                suspect += [layer.target for layer in source.layers]
        Review(self.rebuild_plan, now, self.checkpoints.before, self.force, others_wrote).run(
            restored=set(map(now.streams.get_storage, restored)),
            suspect=set(map(now.streams.get_storage, suspect)),
            spared=self._map_protected_layers(courses),
            earlier=self.earlier,
        )

    def _map_protected_layers(self, courses: LayerActions) -> dict[Relation, str | None]:
        """Why a layer may not be recomputed, or None if it may. Of other layers it is not known."""
        spared: dict[Relation, str | None] = {}
        for source in self.sources:
            for target in self.old.find_downstream([source.relation]):
                if courses.get(source) is LayerAction.RECOMPUTE:
                    spared.setdefault(target, None)
                else:
                    spared[target] = f"{source.relation.label} was replaced, which fires no view"
        return spared | {
            x.target: self.irreplaceable.get(x.target) for x in self.rebuild_plan.recomputed_layers
        }

    def _roll_back(self, broken: set[Relation]) -> set[Relation]:
        if restored := self.checkpoints.roll_back(broken & self.old.layers.keys()):
            self.result.add_error(
                "Put back as before, so that the stream keeps working: "
                f"{', '.join(sorted(relation.label for relation in restored))}. "
                "`retry` builds them again."
            )
        stored = {self.old.get_storage(relation) for relation in restored}
        self.result.mark_undone(
            node.unique_id
            for here, node in self.rebuild_plan.built.items()
            if here in stored | restored
        )
        return restored

    def _reattach_views(self) -> Streams:
        """Some versions of ClickHouse tie a view to the table that was swapped out."""
        streams = Streams(self.warehouse)
        had_source = {name for name in self.views if self.old.views[name].source}
        views = streams.views.values()
        loose = [v.relation for v in views if v.relation in had_source and not v.source]
        # A table inside a view would be dropped with it.
        if not (loose := [view for view in loose if not is_inner(streams.get_storage(view))]):
            return streams
        for view, definition in fetch_definitions(self.warehouse, loose).items():
            recreate_view(self.warehouse, view, definition.create)
        return Streams(self.warehouse)

    def _record_origins(
        self, now: RebuildPlan, made: set[Relation], restored: set[Relation]
    ) -> None:
        for source in self.sources:
            if source.relation in made | restored:
                source.record_provenance(put_back=source.relation in restored)
        # Those that this command made from nothing, or gave their first view.
        for relation in now.sources & made - self.rebuild_plan.recreated - restored:
            if relation not in self.checkpoints.before or now.recreates_table(relation):
                record_origin(now, relation, is_landing=is_query_empty(now, relation))


def _is_repaired(now: RebuildPlan, checkpoint: Checkpoint) -> bool:
    """Whether each of its models that should have a view has one again."""
    return all(
        now.streams.get_storage(name) in now.streams.layers
        for name in [*checkpoint.layers, *checkpoint.views]
        if name in now.models and now.models[name].may_create_view
    )
