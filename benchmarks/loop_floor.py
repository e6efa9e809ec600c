"""The warehouse's own time: the statements that each piece of work needs, sent with no dbt."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks import projects
from benchmarks.harness import Timed, timed
from workbench import Workbench


def _tests(table: str) -> list[str]:
    return [
        f"select count() from (select id from {table} where id is null)",
        f"select count() from (select id from {table} group by id having count() > 1)",
    ]


def _build(table: str, sql: str, exists: bool) -> list[str]:
    new = f"{table}_next" if exists else table
    swap = [f"exchange tables {new} and {table}", f"drop table {new}"] if exists else []
    create = f"create table {new} order by id empty as ({sql})"
    return [create, f"describe {new}", f"insert into {new} {sql}", *swap]


class Floor:
    def __init__(self, wb: Workbench, count: int) -> None:
        self.wb, self.count, self.model = wb, count, f"m{count - 1}"

    def _send(self, statements: list[str]) -> Timed:
        rows = self.wb.warehouse.fetch_rows
        return timed(lambda: [rows(statement) for statement in statements])

    def run(self) -> Timed:
        return self._send(_build(f"workbench.{self.model}", self.wb.compile(self.model), True))

    def test(self) -> Timed:
        return self._send(_tests(f"workbench.{self.model}"))

    def show(self) -> Timed:
        return self._send([f"{self.wb.compile(self.model)} limit 5"])

    def query(self, text: str) -> Timed:
        return self._send([self.wb.project.compile_query(text)])

    def build(self) -> Timed:
        """Every model and test, a layer at a time, in a database of its own."""
        project, warehouse = self.wb.project, self.wb.warehouse
        exists = bool(warehouse.fetch_value("exists database floor"))
        warehouse.run_command("create database if not exists floor")
        queries = project.compile_many(project.find_node(f"m{n}") for n in range(self.count))
        jobs = [
            _build(f"floor.m{n}", sql.replace("`workbench`.", "floor."), exists)
            + _tests(f"floor.m{n}")
            for n, sql in enumerate(queries)
        ]

        def send_all() -> None:
            width = self.count // projects.LAYERS
            with ThreadPoolExecutor(projects.THREADS) as pool:
                for first in range(0, self.count, width):
                    list(pool.map(send, jobs[first : first + width]))

        def send(statements: list[str]) -> None:
            for statement in statements:
                warehouse.fetch_rows(statement)

        return timed(send_all)
