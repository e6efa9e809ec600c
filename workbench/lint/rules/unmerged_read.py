"""A read of a table whose rows are only right once merged, as if they already were."""

import re
from collections.abc import Iterator

from workbench.lint.model import MERGING_ENGINES, Model
from workbench.lint.query import LintSelect
from workbench.lint.rule import UnprovenMessage, define_rule
from workbench.traversal import find_reachable

_RANK = re.compile("row_number|rank", re.I)
# A SELECT, and the nearest one at or after it that reduces rows to one per key.
type _Read = tuple[LintSelect, LintSelect | None]


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_query or not any(table.family in MERGING_ENGINES for table in model.tables):
        return
    if model.is_setting_enabled("final"):
        return
    reads = find_reachable(
        [_pair_with_reducer(s, None) for s in model.output_selects], _list_inputs
    )
    for select, reducer in sorted(reads, key=lambda read: read[0].index):
        # A streaming view's leftmost input is the inserted block, not the table.
        for source in select.inputs[1:] if select in model.block_selects else select.inputs:
            if source.model and source.model.family in MERGING_ENGINES and not source.is_final:
                yield from _check_read(model, source.model, reducer, len(select.inputs) > 1)


def _pair_with_reducer(select: LintSelect, outer_reducer: LintSelect | None) -> _Read:
    return select, select if _is_reducing(select) else outer_reducer


def _list_inputs(read: _Read) -> list[_Read]:
    select, reducer = read
    return [_pair_with_reducer(s, reducer) for source in select.inputs for s in source.selects]


def _is_reducing(select: LintSelect) -> bool:
    clauses = select.clauses
    ranks = any(p.key == "window" and _RANK.search(p.this.name) for p in select.nodes)
    only_matches = any(join.kind in ("SEMI", "ANTI") for join in clauses.get("joins") or [])
    return select.is_grouping or select.is_deduplicating or ranks or only_matches


def _check_read(
    model: Model, table: Model, reducer: LintSelect | None, is_joined: bool
) -> Iterator[str]:
    # A table that dbt writes whole, or by key, has duplicates only if its SQL yields them.
    grows = (
        table.is_source or table.is_appending or any(v.is_appending for v in table.target.writers)
    )
    if reducer is None and (is_joined or model.family != table.family):
        message = (
            f"It reads {table.name}, a {table.family}, with neither FINAL nor an aggregation, so "
            "it gets several rows for a key until they happen to merge. Add FINAL after the "
            "table's name, or group by its key."
        )
        yield message if grows else UnprovenMessage(message)
    found = reducer.aggregates if reducer and grows and table.family == "ReplacingMergeTree" else []
    if found and all(aggregate.is_duplicate_sensitive for aggregate in found):
        yield UnprovenMessage(
            f"{found[0]} counts each unmerged version of a row in {table.name}, a "
            "ReplacingMergeTree. Add FINAL after the table's name."
        )
