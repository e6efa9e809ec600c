"""A table that views read, and that dbt makes anew. That fires no view, so the layers fall behind.

If the table only ever held what its model yields, the layers must follow it. If it is a landing
table, which dbt makes empty and others fill, the layers are the only record of its old rows.
"""

from contextlib import suppress
from enum import Enum, auto

from workbench.clickhouse import QueryError
from workbench.clickhouse.cluster import count_shards
from workbench.clickhouse.relations import build_relation_filter, fetch_table, fetch_tables
from workbench.diff.buckets import BucketComparison
from workbench.diff.view_sides import ViewSides
from workbench.errors import WorkbenchError
from workbench.sql.text import Relation
from workbench.streaming.checkpoint import get_copy_name, get_table_fingerprint
from workbench.streaming.rebuild.plan import RebuildPlan
from workbench.streaming.reconcile import layers, provenance
from workbench.streaming.streams import Layer


class LayerAction(Enum):
    """What becomes of the layers below."""

    RECOMPUTE = auto()
    KEEP = auto()
    UNDECIDED = auto()  # their rows may be history, or out of date


class RecreatedSource:
    """Made before dbt runs, as it needs the facts about the table that is replaced."""

    def __init__(self, rebuild_plan: RebuildPlan, relation: Relation) -> None:
        self.rebuild_plan, self.relation, self.node = (
            rebuild_plan,
            relation,
            rebuild_plan.built[relation],
        )
        streams = rebuild_plan.streams
        self.warehouse = warehouse = streams.warehouse
        below = streams.find_downstream([relation]) - {
            layer.target for layer in rebuild_plan.recomputed_layers
        }
        self.layers = [
            layer
            for target, layer in streams.layers.items()
            if target in below
            and not layers.explain_incomparable(layer, streams.fetch_tables(layer))
        ]
        self._was_built = provenance.is_recorded(
            warehouse, relation, "built", get_table_fingerprint(warehouse, relation)
        )
        self._was_landing = provenance.is_landing(warehouse, relation)
        self._took_one_insert = not self._was_built and self._has_one_insert()
        self._was_followed = all(map(self._can_recompute, self.layers))

    def choose_action(self) -> LayerAction:
        """Asked once dbt has made the new table."""
        if not self.layers:  # they are all rebuilt too
            return LayerAction.KEEP
        is_empty = self._yields_nothing()
        # A query that reads no table, or yielded nothing the last time too, has not run dry.
        by_design = self._was_landing or not self.node.parent_ids
        if is_empty and by_design and not self._was_built:
            return LayerAction.KEEP
        was_dbts = self._was_built or (self._took_one_insert and not is_empty)
        if self._was_followed and (was_dbts or self._has_all_old_rows()):
            return LayerAction.RECOMPUTE
        readers = [layer for layer in self.layers if self.relation in layer.sources]
        verdicts = (
            layers.compare_if_runnable(self.rebuild_plan.streams, layer) for layer in readers
        )
        return LayerAction.UNDECIDED if any(v and v.buckets for v in verdicts) else LayerAction.KEEP

    def record_provenance(self, *, put_back: bool) -> None:
        """Leave word for the next run of how the table that stands now came by its rows."""
        # Any query may yield nothing under --empty or --sample.
        unchanged = put_back or self.rebuild_plan.plan.empty or self.rebuild_plan.plan.sample
        is_landing = self._was_landing if unchanged else self._yields_nothing()
        if is_landing or self._was_built or not put_back:
            record_origin(self.rebuild_plan, self.relation, is_landing=is_landing)

    def _yields_nothing(self) -> bool:
        # Rows in the table settle it, unless another program may have put them there already.
        has_rows = self._was_built and fetch_table(self.warehouse, self.relation).rows
        return not has_rows and is_query_empty(self.rebuild_plan, self.relation)

    def _has_one_insert(self) -> bool:
        """If so, and its model yields rows, that insert was dbt's."""
        return self.node.materialization == "table" and self.warehouse.fetch_value(
            "SELECT max(max_block_number) = 1 AND any(engine) = 'MergeTree' "
            f"FROM system.parts WHERE {build_relation_filter([self.relation], 'table')} AND active"
        )

    def _has_all_old_rows(self) -> bool:
        if not (found := fetch_tables(self.warehouse, [get_copy_name(self.relation)])):
            return False
        [old] = found.values()
        with suppress(QueryError):  # a column has changed its type
            both = BucketComparison(
                ViewSides(self.warehouse, old, [f"SELECT * FROM {self.relation}"])
            )
            return (
                not (buckets := both.find_unequal_buckets())
                or not both.count_differences(buckets).unexplained
            )
        return False

    def _can_recompute(self, layer: Layer) -> bool:
        """Whether the layer holds nothing that its source does not explain."""
        verdict = layers.compare_if_runnable(self.rebuild_plan.streams, layer)
        if not verdict or verdict.unsettled or verdict.counts.unexplained:
            return False
        target = verdict.comparison.sides.table
        return layers.can_repair(target) and count_shards(self.warehouse, target) == 1


def is_query_empty(rebuild_plan: RebuildPlan, relation: Relation) -> bool:
    """Whether the query of a selected model has no rows."""
    node = rebuild_plan.built[relation]
    with suppress(WorkbenchError):  # it needs what a hook or another model sets up
        sql = node.compiled_code or rebuild_plan.project.compile_node(node)
        return not rebuild_plan.streams.warehouse.fetch_rows(
            f"SELECT 1 FROM ({sql}\n) LIMIT 1", settings=node.get_config("query_settings")
        )
    return False


def is_landing_table(rebuild_plan: RebuildPlan, relation: Relation) -> bool:
    """Asked before dbt runs. One that stock dbt has built is known only by its query."""
    warehouse = rebuild_plan.streams.warehouse
    if provenance.is_landing(warehouse, relation):
        return True
    was_built = provenance.is_recorded(
        warehouse, relation, "built", get_table_fingerprint(warehouse, relation)
    )
    return not was_built and is_query_empty(rebuild_plan, relation)


def record_origin(rebuild_plan: RebuildPlan, relation: Relation, *, is_landing: bool) -> None:
    warehouse, node = rebuild_plan.streams.warehouse, rebuild_plan.built[relation]
    is_table = node.materialization == "table"
    # An incremental model that starts empty is filled by dbt later, unless it reads nothing.
    if is_landing and (is_table or not node.parent_ids):
        provenance.record_fact(
            warehouse, relation, "landing", provenance.fetch_uuids(warehouse, relation)
        )
    elif is_table:
        provenance.record_fact(
            warehouse, relation, "built", get_table_fingerprint(warehouse, relation)
        )
