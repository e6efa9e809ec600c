"""Writes a model's columns, their types and their inherited descriptions into its YAML."""

import json
import re
from copy import deepcopy
from typing import Any

from ruamel.yaml.error import YAMLError

from workbench.authoring import files
from workbench.authoring.yaml_editing import parse_yaml, update_yaml
from workbench.clickhouse import relations
from workbench.dbt_runtime import Project
from workbench.dbt_runtime.graph import ProjectGraph
from workbench.dbt_runtime.node import DeclaredColumn, Node
from workbench.displayable import Displayable
from workbench.errors import WorkbenchError
from workbench.lineage.catalog import Catalog
from workbench.lineage.traces import Traces, get_column_origin, trace_nodes
from workbench.sql.text import Statement
from workbench.wording import format_dbt_command

Entry = dict[str, Any]


class Documented(Displayable, str):
    """The text of a YAML file. It displays under notes on what was done and what is left."""

    _view = "documented"
    notes: tuple[str, ...] = ()

    __str__ = Displayable.__repr__


def document_node(catalog: Catalog, name: str) -> Documented:
    project = catalog.project
    with catalog.pin_graph() as flow:
        node = project.find_node(name)
        if (kind := node.resource_type) not in ("model", "seed", "snapshot"):
            raise WorkbenchError(f"{name} is a {kind}. Name a model, seed or snapshot.")
        files.require_root_package(project, node)
        types, found = _fetch_column_types(project, node), trace_nodes(flow, [node.unique_id])
        path = files.find_yaml_file(project, node)
    inherited = {
        c: _find_inherited_description(flow.nodes, found, node.unique_id, c) for c in types
    }
    before = files.read_text(path) or ""
    old = parse_yaml(before) or {}
    expected = deepcopy(old)
    notes = _update_entry(expected, node, types, inherited)
    try:
        after = update_yaml(before, expected) if expected != old else before
    except YAMLError as error:
        raise WorkbenchError(f"Cannot add to {path}, which is unchanged: {error}") from None
    written = parse_yaml(after) if after != before else old
    if written != expected:
        notes.append("Entries that are shared through a YAML anchor were left as they are.")
    if is_changed := written != old:
        files.write_text(path, after)
    label = files.format_path(project, path)
    result = Documented(after if is_changed else before)
    result.notes = (f"Wrote {label}." if is_changed else f"{label} is up to date.", *notes)
    return result


def _fetch_column_types(project: Project, node: Node) -> dict[str, str]:
    """From a model's SQL as it is on disk, so that the model need not be built."""
    if node.resource_type != "model":
        table = relations.fetch_table(project.warehouse, project.resolve_relation(node))
        return {column.name: column.type for column in table.columns}
    sql = Statement.parse(project.compile_node(node)).text
    try:
        return project.warehouse.fetch_column_types(sql, node.get_config("query_settings"))
    except WorkbenchError as error:
        raise WorkbenchError(
            f"{project.locate_error(error, node)}\nIts types come from its SQL, which must run. "
            f"{format_dbt_command(f'build -s +{node.name}')} builds what it reads."
        ) from None


def _find_inherited_description(graph: ProjectGraph, traced: Traces, key: str, column: str) -> str:
    """The nearest description upstream of a value that is only copied or renamed on its way."""
    found, pending = set(), [(key, column)]
    for ref in pending:
        described = graph[ref[0]].columns.get(ref[1]) if ref != pending[0] else None
        if described and described.description.strip():
            found.add(_format_description(graph, described))
            continue
        origin = get_column_origin(traced, *ref)
        if not origin.unchanged or origin.unknown:
            return ""
        pending += [parent for parent in origin.direct if parent not in pending]
    return found.pop() if len(found) == 1 else ""  # The branches of a union must agree.


def _format_description(graph: ProjectGraph, column: DeclaredColumn) -> str:
    """A description as YAML should hold it. dbt has rendered its Jinja, and will do so again."""
    text = column.description.strip()
    for key in column.doc_blocks:
        if (block := graph.get_doc_block(key)).text == text:
            is_ours = block.package_name == graph.config.name
            package = "" if is_ours else f'"{block.package_name}", '
            return f'{{{{ doc({package}"{block.name}") }}}}'
    return _escape_jinja(text)


def _escape_jinja(text: str) -> str:
    """Return a YAML value that dbt renders as `text`."""
    if not re.search(r"\{[{%#]", text):
        return text
    if "endraw" in text:
        return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}"
    return f"{{% raw %}}{text}{{% endraw %}}"


def _ensure_list(parent: Entry, key: str) -> list[Entry]:
    parent[key] = parent.get(key) or []
    return parent[key]


def _ensure_entry(entries: list[Entry], name: str) -> Entry:
    """The entry of that name, added last if there is none."""
    for entry in entries:
        if str(entry.get("name")).strip('`"') in (name, _escape_jinja(name)):
            return entry
    entries.append({"name": _escape_jinja(name)})
    return entries[-1]


def _normalize_type(kind: str) -> str:
    return kind.replace(" ", "").lower()


def _update_entry(
    file: Entry, node: Node, types: dict[str, str], inherited: dict[str, str]
) -> list[str]:
    """Bring the loaded file up to date, and say what is left for the user to do."""
    entry = _ensure_entry(_ensure_list(file, f"{node.resource_type}s"), node.name)
    common: set[str] = set()
    if node.version is not None:
        # Other versions share the model's own list, so this one's new columns go in the version's.
        common = {column["name"] for column in entry.get("columns") or ()} & node.columns.keys()
        entry = next(v for v in entry["versions"] if str(v["v"]) == str(node.version))
        common -= {column.get("name") for column in entry.get("columns") or ()}
    notes, undescribed = [], []
    for name, kind in types.items():
        is_in_contract = node.has_contract and name in node.columns
        contract_type = node.columns[name].data_type if is_in_contract else None
        if contract_type and _normalize_type(contract_type) != _normalize_type(kind):
            notes.append(f"The contract says that {name} is {contract_type}; its SQL gives {kind}.")
        if name in common:
            continue
        column = _ensure_entry(_ensure_list(entry, "columns"), name)
        if not column.get("description") and inherited[name]:
            column["description"] = inherited[name]
        if not column.get("description"):
            undescribed.append(name)
        written = _normalize_type(str(column.get("data_type") or ""))
        if not contract_type and written not in (
            _normalize_type(kind),
            _normalize_type(_escape_jinja(kind)),
        ):
            column["data_type"] = _escape_jinja(kind)
    if undescribed:
        hint = f" `%dbt edit {node.name}.yml` opens it." if node.resource_type == "model" else ""
        notes.append(f"No description yet: {', '.join(undescribed)}.{hint}")
    if removed := [name for name in node.columns if name.strip('`"') not in types]:
        notes.append(f"Kept, though the model has no such column: {', '.join(removed)}.")
    return notes
