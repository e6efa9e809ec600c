"""A materialized view whose columns differ from its target's, which it fills by name."""

import re
from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule

_COMPUTED = re.compile(r"\b(default|materialized|alias|ephemeral)\b", re.I)


@define_rule("error")
def check_model(model: Model) -> Iterator[str]:
    if not model.is_materialized_view or (model.target is model and len(model.views) == 1):
        return
    table = model.target
    hooks = " ".join(table.node.list_hooks("post_hook"))
    if not (columns := table.columns):
        return
    for name, (select, *_) in zip(model.views, model.queries, strict=True):
        if not select.column_names:
            continue
        view = f"Its view {name}" if len(model.views) > 1 else "It"
        extra = [c for c in select.column_names if c not in columns and c not in hooks]
        unfilled = [
            column
            for column in columns
            if column not in select.column_names
            and column not in hooks
            and not _COMPUTED.search(table.get_declared_type(column))
            and not _is_filled_by_another_view(model, column)
        ]
        problems = [f"yields {', '.join(extra)}, which {table.name} lacks"] if extra else []
        if unfilled:
            problems.append(f"leaves {', '.join(unfilled)} of {table.name} zero or empty")
        if problems:
            yield (
                f"{view} {', and '.join(problems)}. A view fills its target by name, not by "
                "position: give each column the target's name with AS."
            )


def _is_filled_by_another_view(model: Model, column: str) -> bool:
    """Several views may each fill their own columns of a table that combines their rows."""
    if model.family not in ("SummingMergeTree", "AggregatingMergeTree", "CoalescingMergeTree"):
        return False
    others = [view for view in model.target.writers if view is not model]
    return any(column in (view.output_selects[0].column_names or [column]) for view in others)
