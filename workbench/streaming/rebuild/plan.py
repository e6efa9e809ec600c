"""What dbt is about to do to the layers, read from the selected nodes and the warehouse."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from workbench.dbt_runtime import Plan, Project
from workbench.dbt_runtime.graph import ProjectGraph
from workbench.dbt_runtime.node import Node
from workbench.sql.text import Relation
from workbench.streaming.checkpoint import Checkpoint
from workbench.streaming.streams import Layer, Streams


@dataclass
class RebuildPlan:
    project: Project
    graph: ProjectGraph
    plan: Plan
    streams: Streams

    @cached_property
    def built(self) -> dict[Relation, Node]:
        """The selected models, seeds and snapshots."""
        return self._by_table(self.plan.nodes)

    @cached_property
    def models(self) -> dict[Relation, Node]:
        """All of the project's, selected or not."""
        return self._by_table(self.graph.list_nodes("model", "seed", "snapshot"))

    def _by_table(self, nodes: Iterable[Node]) -> dict[Relation, Node]:
        """A view that has its table inside counts as that table."""
        places = ((node.relation, node) for node in nodes if node.is_built)
        stored = self.streams.get_storage
        return {stored(r) if is_inner(stored(r)) else r: node for r, node in places}

    @cached_property
    def view_makers(self) -> dict[Relation, Node]:
        return {
            relation: node
            for relation, node in self.built.items()
            if node.may_create_view and not node.get_config("refreshable")
        }

    @cached_property
    def touched(self) -> set[Relation]:
        """The tables that streams run through, or will, and that the command may change."""
        inputs = [self.graph.find_stored_inputs(node) for node in self.view_makers.values()]
        made = {self.streams.get_storage(relation) for relation in self.view_makers}
        targets = map(self.graph.find_view_target, self.view_makers.values())
        made.update(target.relation for target in targets if target)
        return self.streams.filter_streaming(self.built).union(made, *inputs)

    @cached_property
    def reached(self) -> set[Relation]:
        return self.streams.find_downstream(self.touched)

    def overlaps_checkpoint(self, checkpoint: Checkpoint) -> bool:
        spanned = map(self.streams.get_storage, checkpoint.roots + checkpoint.layers)
        return not self.reached.isdisjoint(spanned)

    def is_full_refresh(self, relation: Relation) -> bool:
        if not (node := self.built.get(relation)):
            return False
        own = node.get_config("full_refresh")
        return self.plan.full_refresh if own is None else own

    def list_view_models(self, layer: Layer) -> list[Node]:
        """The models that are a layer's views, where its table is not theirs."""
        return [self.models[v.relation] for v in layer.views if v.relation in self.models]

    def replaces_table(self, layer: Layer) -> bool:
        """Whether the layer's table will be made anew."""
        if not (node := self.built.get(layer.target)) or self.is_retired(layer):
            return False
        if node.materialization == "materialized_view" and not self.can_swap(layer.target):
            return True
        # dbt spares a table only if it knows that one of its own views fills it.
        known = any(n.materialization == "materialized_view" for n in self.list_view_models(layer))
        return self.is_full_refresh(layer.target) or (node.materialization == "table" and not known)

    def can_swap(self, relation: Relation) -> bool:
        """In a database that cannot swap tables, dbt rebuilds a view's table on every run."""
        return self._engines.get(relation.database) in ("Atomic", "Replicated", "Shared")

    @cached_property
    def _engines(self) -> dict[str, str]:
        return dict(self.streams.warehouse.fetch_rows("SELECT name, engine FROM system.databases"))

    def is_retired(self, layer: Layer) -> bool:
        """Whether the layer's model is no longer a materialized view, which left its view."""
        node = self.models.get(layer.target)
        left = Relation(layer.target.database, f"{layer.target.name}_mv")
        views = [view.relation for view in layer.views]
        plain = node is not None and not node.may_create_view
        return plain and views == [left] and left not in self.models

    @cached_property
    def refilled(self) -> set[Relation]:
        """Tables that will have their rows inserted again, which the views on them count."""
        seeds = {relation for relation, node in self.built.items() if node.resource_type == "seed"}
        views = [
            view for view in self.streams.views.values() if self.is_full_refresh(view.relation)
        ]
        views = [view for view in views if not self.is_retargeted(view.relation, view.target)]
        caught_up = {view.target for view in views if has_catchup(self.built[view.relation])}
        return self.streams.filter_streaming(seeds) | caught_up

    def is_retargeted(self, view: Relation, target: Relation) -> bool:
        """Whether the model of `view` now refers to another table than `target`, its old one."""
        node, table = self.models[view], self.models.get(target)
        has_target_ref = re.search(r"materialization_target_table\(\s*ref\(", node.raw_code)
        return bool(has_target_ref and table and table.unique_id not in node.parent_ids)

    @cached_property
    def rewritten(self) -> set[Relation]:
        """Tables in which dbt will replace rows. No view takes back those that it has counted."""
        return self.streams.filter_streaming(
            relation
            for relation, node in self.built.items()
            if _replaces_rows(node, self.is_full_refresh(relation))
        )

    def recreates_table(self, relation: Relation) -> bool:
        """Whether dbt will make a model's table anew from its query, which fires no view."""
        node = self.built[relation]
        if _replaces_rows(node, self.is_full_refresh(relation)):
            return False
        is_table = node.materialization in ("table", "distributed_table")
        return is_table or (self.is_full_refresh(relation) and node.materialization != "view")

    @property
    def sources(self) -> set[Relation]:
        """The selected models whose tables views read, and none fills."""
        tables = self.streams.filter_streaming(self.built) - self.streams.layers.keys()
        return {relation for relation in tables if self.built[relation].resource_type == "model"}

    @cached_property
    def recreated(self) -> set[Relation]:
        return set(filter(self.recreates_table, self.sources))

    @cached_property
    def below_rewritten(self) -> set[Relation]:
        layers = self.streams.layers.values()
        return self.streams.find_downstream(x.target for x in layers if x.sources & self.rewritten)

    @cached_property
    def recomputed_layers(self) -> list[Layer]:
        """The layers that will be recomputed, by dbt or by us to keep up with their source."""
        layers = self.streams.layers
        replaced = {target for target, layer in layers.items() if self.replaces_table(layer)}
        reached = self.streams.find_downstream(replaced | self.refilled) | self.below_rewritten
        return [layer for target, layer in layers.items() if target in reached]

    def build_refresh_command(self, layers: list[Layer]) -> str:
        return f"run -s {self.build_selector(layers)} --full-refresh"

    def get_model_name(self, layer: Layer) -> str:
        """What to select to get at a layer."""
        node = self.models.get(layer.target) or next(iter(self.list_view_models(layer)), None)
        return node.name if node else layer.target.label

    def build_selector(self, layers: list[Layer]) -> str:
        """Selects these layers, and those below them, each with its table and its views."""
        below = self.streams.find_downstream(layer.target for layer in layers)
        apart = [
            x
            for x in self.streams.layers.values()
            if x.target in below and self.list_view_models(x)
        ]
        return " ".join(
            dict.fromkeys(f"{self.get_model_name(layer)}+" for layer in [*layers, *apart])
        )


def is_inner(table: Relation) -> bool:
    return table.name.startswith(".inner")


def _replaces_rows(node: Node, refreshed: bool) -> bool:
    if node.resource_type == "snapshot":
        return True
    if not node.is_incremental or node.get_config("inserts_only"):
        return False
    strategy = node.get_config("incremental_strategy")
    keyed = bool(node.get_config("unique_key")) and strategy != "append"
    # A microbatch model's full refresh is its first batch, and the others follow as usual.
    return (keyed or strategy == "insert_overwrite") and (not refreshed or strategy == "microbatch")


def has_catchup(node: Node) -> bool:
    return bool(node.get_config("catchup", True))
