"""Each gives {(model, column): {"parent.column", ...}}, with dbt's parse already done."""

import logging
import os

from benchmarks.harness import Timed, timed

Parents = dict[tuple[str, str], set[str]]


def _name(unique_id: str) -> str:
    return unique_id.rpartition(".")[2]


class Ours:
    def __init__(self, root: str) -> None:
        from workbench import Workbench

        self.wb = Workbench(root)
        self.catalog = self.wb.catalog
        self.wb.project.load_graph()

    def from_files(self) -> Parents:
        from workbench.lineage.traces import trace_nodes

        with self.catalog.pin_graph() as flow:
            found = trace_nodes(flow, (key for key in flow.nodes if key.startswith("model.")))
        return {
            (_name(key), column.lower()): {f"{_name(p)}.{name}" for p, name in origin.direct}
            for key, rows in found.items()
            for column, origin in rows.columns
            if origin.direct
        }

    def from_compiled(self) -> Parents:
        from workbench.lineage.compiled import compile_nodes

        models = (key for key in self.catalog.load_graph().nodes if key.startswith("model."))
        for sql in compile_nodes(self.wb.project, models).values():
            sql.derived.clear()
        return self.from_files()

    def column(self, model: str) -> int:
        return len(self.wb.column_lineage(model, "amount").graph)

    def picture(self, *unfolded: str) -> int:
        from workbench.render.lineage import render_image

        return len(render_image(self.wb.lineage().fold_graph(unfolded)))

    def graphviz_alone(self) -> Timed:
        from workbench.lineage import drawing

        return timed(drawing.render, drawing.dot(self.wb.lineage().graph), "svg")


class Docs:
    """Makes the manifest and the catalog that colibri reads."""

    def __init__(self, root: str) -> None:
        from dbt.cli.main import dbtRunner

        os.chdir(root)
        self.dbt = dbtRunner(dbtRunner().invoke(["parse", "--quiet"]).result)

    def generate(self) -> None:
        quick = ["--exclude=resource_type:test", "--no-populate-cache", "--log-level-file=none"]
        outcome = self.dbt.invoke(["docs", "generate", "--quiet", *quick])
        assert outcome.success, outcome.exception


class Colibri:
    """It has a process without dbt, whose objects would slow its many garbage collections."""

    def __init__(self, root: str) -> None:
        from dbt_colibri.lineage_extractor.extractor import DbtColumnLineageExtractor

        os.chdir(root)
        logging.disable()
        self.extractor = DbtColumnLineageExtractor

    def from_compiled(self) -> Parents:
        extractor = self.extractor("target/manifest.json", "target/catalog.json")
        return {
            (_name(key), column): {f"{_name(p['dbt_node'])}.{p['column']}" for p in parents}
            for key, columns in extractor.extract_project_lineage()["lineage"]["parents"].items()
            for column, parents in columns.items()
            if parents and not column.startswith("__")  # it lists joins and filters as `__join__`
        }
