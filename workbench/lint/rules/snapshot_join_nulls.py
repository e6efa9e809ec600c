"""A snapshot whose stock query tests an outer join for NULL, with `join_use_nulls` off."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule

# The second setting is needed because the staging table then has Nullable key columns.
NULL_JOIN_CONFIG = "query_settings: {join_use_nulls: 1} and settings: {allow_nullable_key: 1}"


@define_rule("warning")
def check_model(model: Model) -> Iterator[str]:
    if model.materialization != "snapshot":
        return
    if model.node.get_config("hard_deletes") == "invalidate" or model.node.get_config(
        "invalidate_hard_deletes"
    ):
        fault = "leave a deleted row current"
    elif model.node.get_config("strategy") == "check":
        fault = "skip a new row whose check_cols are all 0 or ''"
    else:
        return
    if not model.is_setting_enabled("join_use_nulls"):
        yield (f"Stock dbt would {fault}. Add {NULL_JOIN_CONFIG} to its config.")
