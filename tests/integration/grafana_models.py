"""Holds Grafana's files to the models of Grafana's own SDK: `python grafana_models.py FOLDER`.

The SDK itself refuses nothing. It drops a key that it does not know and keeps a value of any type,
so this looks for both in what it has read. It runs in `.tools`.
"""

import json
import sys
import typing
from enum import Enum
from pathlib import Path

import yaml
from beartype.door import is_bearable
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import panelcfg_config
from grafana_foundation_sdk.models import alerting, dashboard, expr


def dropped(given, kept):
    if isinstance(given, dict):
        for key, value in given.items():
            yield from dropped(value, kept[key]) if key in kept else [f"unknown key {key}"]
    elif isinstance(given, list):
        for pair in zip(given, kept, strict=True):
            yield from dropped(*pair)


def mistyped(model):
    if isinstance(model, list):
        for item in model:
            yield from mistyped(item)
    elif hasattr(model, "to_json"):
        for name, hint in typing.get_type_hints(type(model)).items():
            value = getattr(model, name)
            if not fits(value, hint):
                yield f"{name} cannot be {value!r}"
            yield from mistyped(value)


def fits(value, hint):
    """As JSON has it: an enumeration by its values, and a whole number for a float."""
    if typing.get_origin(hint) is typing.Union:
        return any(fits(value, choice) for choice in typing.get_args(hint))
    if isinstance(hint, type) and issubclass(hint, Enum):
        return value in [member.value for member in hint]
    whole_for_float = {float: float | int, list[float]: list[float | int]}
    return is_bearable(value, whole_for_float.get(hint, hint))


def faults(kind, given):
    model = kind.from_json(given)
    yield from dropped(given, json.loads(JSONEncoder().encode(model)))
    yield from mistyped(model)


def folder_faults(folder):
    board = json.loads((folder / "dashboards/workbench.json").read_text())
    yield from faults(dashboard.Dashboard, board)
    for panel in board["panels"]:
        if not panelcfg_config(panel["type"]):
            yield f"unknown panel {panel['type']}"
    for group in yaml.safe_load((folder / "provisioning/alerting/watch.yml").read_text())["groups"]:
        for rule in group["rules"]:
            yield from faults(alerting.Rule, rule)
            for query in rule["data"]:
                if query["datasourceUid"] == "__expr__":
                    yield from faults(expr.TypeThreshold, query["model"])


if __name__ == "__main__":
    register_default_plugins()
    sys.exit("\n".join(folder_faults(Path(sys.argv[1]))) or None)
