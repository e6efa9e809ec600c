"""A materialized view that adds up rows which its source will later replace."""

import re
from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    for table in model.triggers:
        if table.family != "ReplacingMergeTree":
            continue
        found = [aggregate for select in model.block_selects for aggregate in select.aggregates]
        # Writers that cancel old versions with a sign column keep sums right.
        sums = [
            a for a in found if a.is_duplicate_sensitive and not re.search(r"\b_?sign\b", str(a))
        ]
        if sums or (model.family == "SummingMergeTree" and not found):
            yield (
                f"It adds up rows of {table.name}, a ReplacingMergeTree. The view sees every "
                "version as it is inserted, so a replaced row is counted again. Aggregate with "
                "FINAL on read or in a refreshable view, or drop repeats before the insert."
            )
