"""The rules of `check`, one per module. To add one, write its module and list it below.

A module decorates its `check_model(model)` with `define_rule`, and yields a message for each
finding: what goes wrong, and the fix. Rules of severity "error" also run after every build, so they
test the config or `model.masked_sql` before they use anything that parses the SQL.
"""

from importlib import import_module

from workbench.lint.rule import Rule

_MODULES = (
    # Wrong results.
    "unsummable_column",
    "narrow_sorting_key",
    "view_never_fires",
    "joined_stream",
    "one_block_only",
    "unmerged_aggregate",
    "sum_over_replacing",
    "column_mismatch",
    "unmerged_read",
    "history_loaded_twice",
    "incremental_boundary",
    "null_after_outer_join",
    "hardcoded_table",
    "orphaned_view",
    # The workbench builds these correctly, and stock dbt does not.
    "seed_column_type",
    "snapshot_join_nulls",
    "snapshot_new_record",
    "snapshot_ts_column",
    "snapshot_valid_to_current",
    # Conventions.
    "layer_name",
    "source_outside_staging",
    "staging_logic",
    "backward_dependency",
    "source_staged_twice",
    "long_model",
    "mart_basics",
)
RULES: tuple[Rule, ...] = tuple(import_module(f"{__name__}.{m}").check_model for m in _MODULES)
