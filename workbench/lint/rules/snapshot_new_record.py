"""`hard_deletes: new_record`, which dbt-clickhouse ignores."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule
from workbench.lint.rules.snapshot_join_nulls import NULL_JOIN_CONFIG


@define_rule("warning")
def check_model(model: Model) -> Iterator[str]:
    if (
        model.materialization == "snapshot"
        and model.node.get_config("hard_deletes") == "new_record"
    ):
        yield (
            "Stock dbt would leave a deleted row current, and record no deletion. Use "
            f"hard_deletes: invalidate, which closes the row, with {NULL_JOIN_CONFIG}."
        )
