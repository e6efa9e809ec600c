"""A source table with more than one staging model."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning", is_convention=True)
def check_model(model: Model) -> Iterator[str]:
    context = model.context
    if not context.style.is_staging(model):
        return
    for source in (parent for parent in model.parents if parent.is_source):
        readers = filter(context.style.is_staging, context.readers[source])
        # Views that fill one table are, with it, one staging model.
        if others := [reader.name for reader in readers if reader.target is not model.target]:
            yield (
                f"{source.name} is also staged by {', '.join(sorted(others))}, so its columns are "
                "named and cast in several places. Stage it once, and read that model."
            )
