"""After dbt has run: compares the layers that it may have left unequal, and repairs them."""

from collections.abc import Mapping

from workbench.clickhouse import QueryError
from workbench.sql.text import Relation
from workbench.streaming.rebuild.edits import report_outdated_history
from workbench.streaming.rebuild.plan import RebuildPlan
from workbench.streaming.rebuild.refusals import is_refilled
from workbench.streaming.reconcile import layers, provenance
from workbench.streaming.reconcile.verdict import Verdict, compare_until_stable
from workbench.streaming.streams import Definition, Layer, fetch_definitions
from workbench.wording import format_count


class Review:
    """`rebuild_plan` has the streams as they were, and `now` as they are."""

    def __init__(
        self,
        rebuild_plan: RebuildPlan,
        now: RebuildPlan,
        before: dict[Relation, Definition],
        force: bool,
        others_wrote: bool,
    ) -> None:
        self.rebuild_plan, self.now, self.result = rebuild_plan, now, rebuild_plan.plan.result
        self.force, self.others_wrote = force, others_wrote
        # Others may be changing the server's other streams at this moment.
        reached = rebuild_plan.reached | now.reached
        self.layers = {t: layer for t, layer in now.streams.layers.items() if t in reached}
        views = (view.relation for layer in self.layers.values() for view in layer.views)
        self.before, self.after = (
            before,
            fetch_definitions(now.streams.warehouse, {*reached, *views}),
        )

    def run(
        self,
        restored: set[Relation],
        suspect: set[Relation],
        spared: Mapping[Relation, str | None],
        earlier: dict[Relation, str],
    ) -> None:
        """`spared` says why a layer may not be recomputed, and `earlier` has edited views' SQL."""
        doubtful = self._find_doubtful_layers(restored, suspect)
        for target, layer in self.layers.items():
            try:
                agrees = target in doubtful and self._verify_layer(layer, spared)
                if not self._is_new(target) and not agrees:
                    report_outdated_history(self.now, layer, self.rebuild_plan.streams, earlier)
                elif self._is_new(target) and target not in restored:
                    provenance.record_derivation(self.now.streams.warehouse, layer)
            except QueryError as error:
                self.result.add_error(
                    f"{self.now.get_model_name(layer)} could not be reconciled: {error}"
                )

    def _is_new(self, relation: Relation) -> bool:
        was, now = self.before.get(relation), self.after.get(relation)
        if was and now and not now.has_identity:
            return relation in self.rebuild_plan.built
        return now is not None and (was is None or was.uuid != now.uuid)

    def _is_rebuilt(self, layer: Layer) -> bool:
        return any(map(self._is_new, [layer.target, *(view.relation for view in layer.views)]))

    def _find_doubtful_layers(
        self, restored: set[Relation], suspect: set[Relation]
    ) -> set[Relation]:
        """The layers that dbt's steps are not certain to have left equal to their source."""
        rebuild_plan = self.rebuild_plan
        doubtful = set(suspect)
        if rebuild_plan.plan.empty or rebuild_plan.plan.sample:
            return doubtful
        for target, layer in self.layers.items():
            node = rebuild_plan.built.get(target)
            # dbt filled it from its finished source in one step, and then attached the view.
            whole = self._is_new(target) and node and node.materialization == "materialized_view"
            moved = any(self._is_new(s) or s in rebuild_plan.refilled for s in layer.sources)
            if whole or target in restored:
                unsure = self._is_rebuilt(layer) and self.others_wrote
            else:
                unsure = self._is_rebuilt(layer) or moved
            counted_again = not whole and layer.sources & rebuild_plan.rewritten
            if unsure or counted_again or layer.sources & doubtful:
                doubtful.add(target)
        return doubtful

    def _verify_layer(self, layer: Layer, spared: Mapping[Relation, str | None]) -> bool:
        """Whether the layer was seen to equal its source, if need be after a repair."""
        streams, name, rebuilt = (
            self.now.streams,
            self.now.get_model_name(layer),
            self._is_rebuilt(layer),
        )
        if self.now.is_retired(layer) or (rebuilt and not is_refilled(self.now, layer)):
            return False
        facts = streams.fetch_tables(layer)
        if obstacle := layers.explain_incomparable(layer, facts):
            if layer.target in self.rebuild_plan.streams.layers and rebuilt:
                self.result.notes.append(f"{name} could not be reconciled: {obstacle}.")
            return False
        verdict = compare_until_stable(
            streams, layers.build_comparison(streams, layer, facts[layer.target])
        )
        rows = format_count(verdict.counts.rows, "row")
        reason = self._explain_unrepairable(layer, verdict, spared) if verdict.buckets else None
        if not reason and layers.repair_layer(streams, layer, verdict).ok:
            if verdict.buckets:
                self.result.notes.append(
                    f"Recomputed {rows} of {name} that differed from its source."
                )
            return True
        if reason and layer.target in self.rebuild_plan.below_rewritten and not self.force:
            self.result.add_error(
                f"dbt replaced rows that {name} had counted, and it could not be recomputed: "
                f"{reason}. Run `{self.now.build_refresh_command([layer])}`."
            )
        elif reason and not (rebuilt and verdict.counts.rows > verdict.counts.vanished):
            self.result.notes.append(
                f"{name} differs from its source in {rows}, and was left so: {reason}. "
                f"`reconcile {name}` shows them, and --repair recomputes them."
            )
        else:
            cause = "Another program wrote to its source meanwhile. Stop it, and run"
            self.result.add_error(
                f"{name} does not agree with its source after the build. "
                f"{cause if self.others_wrote else 'Run'} `reconcile {name} --repair`."
            )
        return False

    def _explain_unrepairable(
        self, layer: Layer, verdict: Verdict, spared: Mapping[Relation, str | None]
    ) -> str | None:
        """Why a layer that differs may not be recomputed unasked."""
        if not layers.can_repair(verdict.comparison.sides.table):
            return "only a MergeTree table can be repaired in place"
        if layer.target not in spared:
            return layers.explain_lost_history(self.now.streams, layer, verdict, wary=True)
        if any(x.target == layer.target for x in self.rebuild_plan.recomputed_layers):
            return None if self._is_new(layer.target) else spared[layer.target]
        return spared[layer.target] if verdict.counts.unexplained else None
