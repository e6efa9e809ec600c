"""The conventions that a project keeps, from its var `workbench_check`."""

from collections.abc import Iterable
from dataclasses import replace

from pydantic import BaseModel, PositiveInt, ValidationError

from workbench.dbt_runtime.graph import ProjectConfig
from workbench.errors import WorkbenchError, make_not_found_error
from workbench.lint.model import Model
from workbench.lint.rule import Rule

VAR = "workbench_check"


class Settings(BaseModel, extra="forbid"):
    # Directories in the order that data flows, each with the prefixes that its names may have.
    layers: dict[str, list[str]] = {
        "staging": ["stg_", "base_"],
        "intermediate": ["int_"],
        "marts": [],
    }
    max_lines: PositiveInt = 100
    rules: dict[str, str | bool] = {}  # YAML reads a bare `off` as false


class Style:
    def __init__(self, config: ProjectConfig, models: list[Model]) -> None:
        self._project = config.name
        try:
            self.settings = Settings.model_validate(config.vars.get(VAR) or {})
        except ValidationError as error:
            first = error.errors()[0]
            raise WorkbenchError(
                f"The var {'.'.join(map(str, [VAR, *first['loc']]))} is wrong: {first['msg']}. "
                f"{VAR} is a mapping with the keys {', '.join(Settings.model_fields)}."
            ) from None
        self.layers = list(self.settings.layers)
        self._directories = {m: m.node.subdirectories for m in models if self.is_in_scope(m)}
        self.has_staging = any(map(self.is_staging, models))

    def configure_rules(self, rules: Iterable[Rule]) -> list[Rule]:
        """`rules` with the project's severities, and without those that it turns off."""
        configured = {rule.name: rule for rule in rules}
        conventions = [name for name, rule in configured.items() if rule.is_convention]
        for name, severity in self.settings.rules.items():
            if name not in conventions:
                raise make_not_found_error("convention rule", name, conventions)
            if severity in ("off", False):
                del configured[name]
            elif severity in ("warning", "error"):
                configured[name] = replace(configured[name], severity=str(severity))
            else:
                raise WorkbenchError(
                    f"{VAR}.rules.{name} is {severity!r}: use off, warning or error."
                )
        return list(configured.values())

    def is_in_scope(self, model: Model) -> bool:
        """Installed packages keep their own conventions."""
        return model.node.resource_type == "model" and model.node.package_name == self._project

    def get_layer(self, model: Model) -> str | None:
        return next(
            (
                directory
                for directory in self._directories.get(model, ())
                if directory in self.layers
            ),
            None,
        )

    def is_staging(self, model: Model) -> bool:
        return self.get_layer(model) in self.layers[:1]

    def is_mart(self, model: Model) -> bool:
        return self.get_layer(model) in self.layers[1:][-1:]
