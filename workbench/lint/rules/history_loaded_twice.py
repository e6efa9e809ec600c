"""A view and its target that each load the history in a full refresh."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    table = model.target
    repopulates = table is not model and table.node.get_config(
        "repopulate_from_mvs_on_full_refresh"
    )
    if repopulates and model.node.get_config("catchup", True):
        yield (
            f"A full refresh loads its history twice: {table.name} has "
            "repopulate_from_mvs_on_full_refresh, and the view then catches up as well. "
            "Set catchup=false on the view, or drop that setting from the table."
        )
