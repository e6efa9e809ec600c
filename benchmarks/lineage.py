"""Column lineage beside dbt-colibri, and pictures beside Graphviz alone."""

import itertools
from functools import partial
from pathlib import Path

from benchmarks import projects
from benchmarks.harness import Bench, Timed
from tests.lineage.idioms import IDIOMS, TABLES, create_table
from tests.support import opened, stock_environment, write_files

MODELS = 1000
CONTENDERS = "benchmarks.lineage_contenders"


class Race:
    """Both on one project. colibri reads dbt's catalog, so the tables must exist."""

    def __init__(self, bench: Bench, root: Path, statements: list[str]) -> None:
        wb = bench.stack.enter_context(opened(root))
        for statement in ["create database generated", *statements]:
            wb.warehouse.run_command(statement)
        self.ours = bench.ours(f"{CONTENDERS}:Ours", str(root))
        self.docs = bench.peer(f"{CONTENDERS}:Docs", str(root), env=stock_environment(root))
        self.colibri = bench.peer(f"{CONTENDERS}:Colibri", str(root))

    def colibri_from_files(self) -> Timed:
        docs, colibri = self.docs.generate(), self.colibri.from_compiled()
        return Timed(docs.seconds + colibri.seconds, colibri.answer)


def idioms(bench: Bench) -> None:
    root = projects.generate(bench.directory / "idioms", 0)
    refs = {table: f"{{{{ source('generated', '{table}') }}}}" for table in TABLES}
    places = {table: f"generated.{table}" for table in TABLES}
    tables = ", ".join(f"{{name: {table}}}" for table in TABLES)
    write_files(root, {f"models/{idiom.name}.sql": idiom.sql.format(**refs) for idiom in IDIOMS})
    write_files(root, {"models/s.yml": f"sources: [{{name: generated, tables: [{tables}]}}]"})
    statements = [create_table(table, place) for table, place in places.items()]
    statements += [f"create view generated.`{i.name}` as {i.sql.format(**places)}" for i in IDIOMS]
    race = Race(bench, root, statements)
    runs = {"workbench": race.ours.from_files(), "dbt-colibri": race.colibri_from_files()}
    for name, run in runs.items():
        wrong = {
            idiom.name
            for idiom in IDIOMS
            for column, parents in idiom.outputs.items()
            if run.answer.get((idiom.name, column.lower()), set()) != parents
        }
        bench.note(f"idioms traced right, {name}: {len(IDIOMS) - len(wrong)} of {len(IDIOMS)}")


def columns(bench: Bench) -> None:
    root = projects.generate(bench.directory / "columns", MODELS)
    view = "create view generated.m{} as select 1 as id, 1.0 as amount, 1 as segment"
    race = Race(bench, root, [view.format(n) for n in range(MODELS)])
    work = f"column lineage of {MODELS} models"
    compare = partial(bench.compare, target=2, warm_up=False)
    peers = {"dbt docs generate + dbt-colibri": race.colibri_from_files}
    compare(f"{work}, from the files", race.ours.from_files, peers, rounds=1)
    peers = {"dbt-colibri": race.colibri.from_compiled}
    compare(f"{work}, once compiled", race.ours.from_compiled, peers, rounds=3)

    last, serial = MODELS - 1, itertools.count(1)

    def edit() -> None:
        sql = projects.model_sql(last, projects.parents_of(last, MODELS), next(serial))
        projects.model_path(root, last).write_text(sql)

    column = partial(race.ours.column, f"m{last}")
    bench.compare("one column after an edit", column, {}, before_round=edit)


def pictures(bench: Bench) -> None:
    ours = bench.ours(f"{CONTENDERS}:Ours", str(projects.generate(bench.directory / "300", 300)))
    bench.compare("picture of 300 models", ours.picture, {}, floor=ours.graphviz_alone)
    ours = bench.ours(f"{CONTENDERS}:Ours", str(projects.generate(bench.directory / "2000", 2000)))
    bench.compare("picture of 2000 models, folded", ours.picture, {})
    bench.compare("the same with a folder unfolded", partial(ours.picture, "models/area_50/"), {})


def run(bench: Bench) -> None:
    idioms(bench)
    columns(bench)
    pictures(bench)
