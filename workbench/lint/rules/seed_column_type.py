"""A seed column whose values do not fit the type that stock dbt infers."""

from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning")
def check_model(model: Model) -> Iterator[str]:
    if model.node.resource_type != "seed":
        return
    from workbench.dbt_runtime.corrections.seeds import find_corrected_types

    if types := dict(find_corrected_types(model.node)):
        config = ", ".join(f"{name!r}: {type_name!r}" for name, type_name in types.items())
        yield (
            f"Stock dbt would store other values than the file's in {', '.join(types)}: it infers "
            "32-bit types, and 0 or 1970 for an empty field. "
            f"Add column_types: {{{config}}} to its config, and run `dbt seed --full-refresh`."
        )
