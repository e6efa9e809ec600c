"""A column named `ts`, which collides with an alias in dbt-clickhouse's snapshot query."""

import re
from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning")
def check_model(model: Model) -> Iterator[str]:
    if model.materialization != "snapshot" or "now()" not in (
        model.node.get_config("updated_at") or "now()"
    ):
        return
    if _has_ts_column(model):
        yield (
            "Stock dbt would overwrite the column ts with 1970 in every row, history included. "
            "Add updated_at: 'toDateTime(now64())' to its config, or rename the column."
        )


def _has_ts_column(model: Model) -> bool:
    if names := model.output_selects[0].column_names:
        return "ts" in names
    # `select *`, from tables whose columns are known only to the warehouse or the YAML.
    tables = (model, *model.tables)
    return bool(re.search(r"\bts\b", model.masked_sql)) or any(
        "ts" in (table.columns or table.node.columns) for table in tables
    )
