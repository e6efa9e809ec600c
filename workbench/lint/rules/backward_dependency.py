"""A model that depends on a later layer."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning", is_convention=True)
def check_model(model: Model) -> Iterator[str]:
    style = model.context.style
    if layer := style.get_layer(model):
        later_layers = style.layers[style.layers.index(layer) + 1 :]
        for parent in model.parents:
            if (later := style.get_layer(parent)) in later_layers and parent is not model.target:
                yield (
                    f"It is in {layer}/ and reads {parent.name} from {later}/, against the flow "
                    "of data. Move one of the two."
                )
