"""`dbt_valid_to_current`, which dbt-clickhouse writes and then does not recognize."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning")
def check_model(model: Model) -> Iterator[str]:
    if model.materialization == "snapshot" and (
        sentinel := model.node.get_config("dbt_valid_to_current")
    ):
        yield (
            "Stock dbt would never close a version, since it takes only NULL for current. Remove "
            f"dbt_valid_to_current, and read ifNull(dbt_valid_to, {sentinel}). In an existing "
            "table, also set dbt_valid_to to NULL in the current rows."
        )
