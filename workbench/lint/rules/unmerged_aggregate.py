"""A materialized view that aggregates into a table that will not combine the parts."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule

_LATEST = ("max", "argmax")  # the usual way to pick a key's newest version


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_streaming or model.family not in ("MergeTree", "ReplacingMergeTree"):
        return
    grouping = [select for select in model.block_selects if select.is_grouping]
    found = [aggregate for select in grouping for aggregate in select.aggregates]
    remedy = "Use SummingMergeTree or AggregatingMergeTree, ordered by the grouped columns."
    if model.family == "MergeTree":
        # States cannot be read without being merged, so leaving them apart is only slower.
        if grouping and not (
            found and all(a.is_state and "Simple" not in a.combinators for a in found)
        ):
            yield (
                f"It aggregates into {model.target.name}, a plain MergeTree, which keeps a "
                f"separate partial row from each insert. {remedy}"
            )
    elif partial := [a for a in found if a.base not in _LATEST and not a.is_arbitrary]:
        yield (
            f"It stores {partial[0]} in a ReplacingMergeTree, where each insert's partial result "
            f"replaces the one before. {remedy}"
        )
