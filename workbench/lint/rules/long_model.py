"""A model that is too long to take in."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning", is_convention=True)
def check_model(model: Model) -> Iterator[str]:
    style = model.context.style
    if style.is_in_scope(model):
        lines = sum(bool(line.strip()) for line in model.node.raw_code.splitlines())
        if lines > style.settings.max_lines:
            yield (
                f"It has {lines} lines, over the limit of {style.settings.max_lines}. Move some "
                "of its CTEs to intermediate models."
            )
