"""SQL for a node or an ad-hoc query, with nothing built."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from dbt.artifacts.resources import DependsOn, FileHash, NodeConfig
from dbt.compilation import Compiler
from dbt.contracts.graph.nodes import SqlNode
from dbt.node_types import NodeType

from workbench.dbt_runtime.manifests import copy_nodes_into
from workbench.dbt_runtime.session import Session
from workbench.errors import WorkbenchError


class _AnyNode(list[str]):
    """Lets `ref()` name anything, which saves a first rendering to find out what it names."""

    def __contains__(self, unique_id: object) -> bool:
        return True


def compile_nodes(session: Session, nodes: Iterable[Any], incremental: bool | None) -> list[str]:
    overrides = {} if incremental is None else {"is_incremental": lambda: incremental}
    with _open_compiler(session) as (compiler, manifest):
        unique_ids = [node.unique_id for node in nodes]
        for unique_id in unique_ids:
            if unique_id not in manifest.nodes or unique_id.startswith("seed."):
                raise WorkbenchError(f"{unique_id} has no SQL. `preview` shows its rows.")
        copy_nodes_into(manifest, unique_ids)
        for node in (manifest.nodes[unique_id] for unique_id in unique_ids):
            if not node.compiled:
                compiler.compile_node(node, manifest, overrides, write=False)
        return [manifest.nodes[unique_id].compiled_code for unique_id in unique_ids]


def compile_query(session: Session, text: str) -> str:
    with _open_compiler(session) as (compiler, manifest):
        config = compiler.config
        node = SqlNode(
            database=config.credentials.database,
            schema=config.credentials.schema,
            name="query",
            alias="query",
            resource_type=NodeType.SqlOperation,
            package_name=config.project_name,
            path="query.sql",
            original_file_path="from remote system",
            unique_id=f"sql_operation.{config.project_name}.query",
            fqn=[config.project_name, "query"],
            checksum=FileHash.empty(),
            config=NodeConfig(),
            raw_code=text,
            depends_on=DependsOn(nodes=_AnyNode()),
        )
        compiler._compile_code(node, manifest)
        copy_nodes_into(manifest, [cte.id for cte in node.extra_ctes])
        return compiler._recursively_prepend_ctes(node, manifest, None)[0].compiled_code


@contextmanager
def _open_compiler(session: Session) -> Iterator[tuple[Any, Any]]:
    with session.open_command(["compile"]) as (manifest, _):
        adapter = session.adapter
        flags = adapter.config.args
        if flags.defer:
            state = session.load_state(flags.defer_state or flags.state)
            if not (state and state.manifest):
                raise WorkbenchError("--defer needs --state, a folder that holds a manifest.json.")
            manifest.merge_from_artifact(state.manifest)
        with adapter.connection_named("compile"):
            yield Compiler(adapter.config), manifest
