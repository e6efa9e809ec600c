"""Taking a checkpoint of each stream that a command reaches, and going back to it."""

from collections.abc import Iterable

from workbench.clickhouse import QueryError
from workbench.clickhouse.relations import fetch_tables
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation
from workbench.streaming.checkpoint import Checkpoint, can_copy, get_table_fingerprint
from workbench.streaming.rebuild.plan import RebuildPlan, is_inner
from workbench.streaming.rebuild.transaction import describe_copy_failure
from workbench.streaming.streams import fetch_definitions


class Checkpoints:
    def __init__(self, rebuild_plan: RebuildPlan, force: bool) -> None:
        self._force = force
        self.rebuild_plan, self.streams, self.warehouse = (
            rebuild_plan,
            rebuild_plan.streams,
            rebuild_plan.streams.warehouse,
        )
        self.before = fetch_definitions(
            self.warehouse, {*rebuild_plan.reached, *rebuild_plan.built, *self.streams.views}
        )
        self._taken: list[Checkpoint] = []
        # What a project's own materialization does is unknown, even on a plain run.
        makers = rebuild_plan.view_makers.items()
        own = [relation for relation, node in makers if node.materialization != "materialized_view"]
        self._at_risk = {
            *map(self.streams.get_storage, own),
            *(x.target for x in rebuild_plan.recomputed_layers),
        }
        self._refreshed = self.streams.filter_streaming(
            filter(rebuild_plan.is_full_refresh, rebuild_plan.built)
        )

    def create_all(self) -> None:
        for stream in self.streams.split_streams(
            self.streams.filter_streaming(self.rebuild_plan.reached)
        ):
            self._create_checkpoint(stream)

    def _create_checkpoint(self, stream: set[Relation]) -> None:
        rebuild_plan, roots = self.rebuild_plan, sorted(self.streams.find_roots(stream))
        layers = [
            x for t, x in self.streams.layers.items() if t in stream and t in rebuild_plan.reached
        ]
        checkpoint = Checkpoint(
            self.warehouse, roots, [self._get_visible_name(x.target) for x in layers]
        )
        self._taken.append(checkpoint)
        at_risk = stream & self._at_risk
        # A plain run of dbt's own views drops nothing, so its death would leave nothing to undo.
        if dropped := at_risk | stream & {*rebuild_plan.recreated, *self._refreshed}:
            marks = self._fetch_fingerprints(roots)
            kept = self._copy_tables(checkpoint, at_risk | dropped.intersection(roots))
            checkpoint.fingerprints = marks if at_risk <= kept else []
        views = [view for layer in layers for view in layer.views]
        # A table inside a view is dropped with it.
        safe = [
            v.relation for v in views if not is_inner(v.target) or v.relation in checkpoint.kept
        ]
        checkpoint.views = {
            v: self.before[v].create for v in [*safe, *self._list_reading_views(stream)]
        }
        if dropped:
            checkpoint.remedy = f"run -s {rebuild_plan.build_selector(layers)}"
            checkpoint.save()

    def roll_back(self, broken: Iterable[Relation]) -> set[Relation]:
        """A stream's layers only work together, so all of them go back. Gives what did."""
        names, restored = set(map(self._get_visible_name, broken)), set()
        for checkpoint in self._taken:
            if names.intersection(checkpoint.layers):
                known = {*checkpoint.kept, *checkpoint.views}
                now = fetch_definitions(self.warehouse, known)
                restored.update(
                    checkpoint.restore({r for r in known if now.get(r) != self.before[r]})
                )
        return restored

    def discard(self) -> None:
        for checkpoint in self._taken:
            checkpoint.discard()

    def _get_visible_name(self, table: Relation) -> Relation:
        """A table inside a view goes by the view's name."""
        return self.streams.layers[table].views[0].relation if is_inner(table) else table

    def _fetch_fingerprints(self, roots: list[Relation]) -> list[str]:
        """One for each root, or none at all."""
        marks = [get_table_fingerprint(self.warehouse, root) or "" for root in roots]
        return marks if all(marks) else []

    def _copy_tables(self, checkpoint: Checkpoint, relations: set[Relation]) -> set[Relation]:
        """Copy those that can be swapped back, and say which those were."""
        kept = set()
        for relation, table in fetch_tables(self.warehouse, relations).items():
            # Each replica would attach the rows to a view's own table again.
            doubles = is_inner(relation) and self.warehouse.cluster
            can_swap = self.before[relation].has_identity and not doubles
            if can_copy(table) and can_swap:
                try:
                    checkpoint.copy_table(self._get_visible_name(relation), relation)
                    kept.add(relation)
                except QueryError as error:
                    if not self._force:
                        raise WorkbenchError(describe_copy_failure(relation, error)) from None
        return kept

    def _list_reading_views(self, stream: set[Relation]) -> list[Relation]:
        """The plain views on a stream that will be built, perhaps for other columns."""
        return [
            relation
            for relation, node in self.rebuild_plan.built.items()
            if node.materialization == "view"
            and relation in self.before
            and self.before[relation].create.startswith("CREATE VIEW")
            and stream
            & set(map(self.streams.get_storage, self.rebuild_plan.graph.find_stored_inputs(node)))
        ]
