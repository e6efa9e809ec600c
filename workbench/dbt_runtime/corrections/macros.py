"""Replaces built-in macros for one command. A project's own overrides still take precedence."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from dbt_common.clients.jinja import extract_toplevel_blocks

_BUILT_IN_PACKAGES = ("dbt", "dbt_clickhouse")


def override_macros(manifest: Any) -> None:
    """Install this directory's macros in a forked `manifest`. `stock_NAME` is the replaced macro.

    Only the index that Jinja contexts read is changed, so `manifest.json` keeps dbt's macros.
    """
    packages = dict(manifest.get_macros_by_package())
    for package in _BUILT_IN_PACKAGES:
        macros = packages[package] = dict(packages[package])
        for name, macro_sql in _load_macros().items():
            if name in macros and f"stock_{name}" not in macros:
                macros[f"stock_{name}"] = macros[name]
                macros[name] = replace(macros[name], macro_sql=macro_sql)
    manifest._macros_by_package = packages


@cache
def _load_macros() -> dict[str, str]:
    text = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("*.sql"))
    blocks = extract_toplevel_blocks(text, allowed_blocks={"macro"}, collect_raw_data=False)
    return {block.block_name: block.full_block for block in blocks}
