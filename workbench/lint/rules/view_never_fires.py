"""A materialized view, or a part of one, that no insert will ever reach."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_streaming:
        return
    for table in model.triggers:
        if table.materialization == "view" or table.family == "View":
            yield (
                f"It reads {table.name}, a view. Nothing is inserted into a view, so no new row "
                "ever arrives. Read the table behind it, or make that model ephemeral."
            )
    for branches in model.queries:
        # Within a subquery, each mention of the table that fires the view stands for the block.
        reads = [select.find_leftmost_input() for select in branches[0].list_from_chain()]
        if len(branches) > 1 or len({source.relation for source in reads if source} - {None}) > 1:
            yield (
                "Only the first branch of its UNION follows inserts: the others are left out, or "
                "read whole each time. Make each branch a view of its own, between --name:begin "
                "and --name:end."
            )
