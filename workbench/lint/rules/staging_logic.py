"""A staging model that joins or aggregates."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning", is_convention=True)
def check_model(model: Model) -> Iterator[str]:
    if not model.context.style.is_staging(model) or model.name.startswith("base_"):
        return
    # Base models exist so that a staging model can join them.
    joins_bases = all(parent.name.startswith("base_") for parent in model.parents)
    # Leaves out the subquery of an incremental filter, and the SQL of ephemeral parents.
    selects = [
        select
        for branch in model.output_selects
        for select in branch.list_from_chain()
        if not select.is_inlined
    ]
    joins = not joins_bases and any(len(select.inputs) > 1 for select in selects)
    for what, found in (
        ("joins", joins),
        ("aggregates", any(select.is_grouping for select in selects)),
    ):
        if found:
            yield (
                f"It {what}, so later models cannot get at the source's own rows. Keep staging to "
                "renaming and casting, and move this to an intermediate model."
            )
