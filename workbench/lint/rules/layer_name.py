"""A model whose name does not say which layer it is in."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning", is_convention=True)
def check_model(model: Model) -> Iterator[str]:
    style = model.context.style
    if not (layer := style.get_layer(model)):
        return
    prefixes = tuple(style.settings.layers[layer])
    if prefixes and not model.name.startswith(prefixes):
        yield f"Names in {layer}/ start with {' or '.join(prefixes)}. Rename it, or move it."
    elif not prefixes:
        for other, other_prefixes in style.settings.layers.items():
            if model.name.startswith(tuple(other_prefixes)):
                yield f"It is in {layer}/, with a name from {other}/. Rename it, or move it."
