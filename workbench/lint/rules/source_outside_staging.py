"""A source that is read past the staging layer."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning", is_convention=True)
def check_model(model: Model) -> Iterator[str]:
    style = model.context.style
    if style.is_in_scope(model) and style.has_staging and not style.is_staging(model):
        for source in (parent for parent in model.parents if parent.is_source):
            yield (
                f"It reads the source {source.name}, and so misses the names and types that "
                f"staging gives it. Read a model in {style.layers[0]}/ instead."
            )
