"""Edit, run, look, on generated projects of three sizes."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import projects
from benchmarks.harness import Bench, Timed
from benchmarks.loop_floor import Floor
from workbench import Workbench, embedded

SIZES = [int(size) for size in os.environ.get("BENCH_MODELS", "20,1000,5000").split(",")]
QUERIES = {
    "one float": "sum(amount)",
    "with a time, an enum and an array": (
        "sum(amount), toDateTime(max(id)), cast(1 as Enum('a' = 1)), groupArray(3)(id)"
    ),
}
Edit = Callable[[Path], list[Path]]


class Race:
    """Each contender has its own copy of the project, and its own database in one warehouse."""

    def __init__(self, bench: Bench, count: int) -> None:
        self.bench, self.count, self.serial = bench, count, 0
        self.model = count - 1
        names = ["workbench", "dbt", "dbtRunner", "interface"]
        self.roots = {
            n: projects.generate(bench.directory / f"{n}{count}", count, n) for n in names
        }
        home = self.roots["workbench"]
        address = embedded.ensure_running(home)
        bench.stack.callback(embedded.stop_server, home)
        self.wb = Workbench(home)
        self.floor = Floor(self.wb, count)
        self.env = {
            "WORKBENCH_PORT": str(address.port),
            "DBT_ENV_SECRET_WORKBENCH_PASSWORD": address.password,
        }
        self.workers = {
            "workbench": bench.ours("benchmarks.loop_contenders:Ours", str(home)),
            "dbt": self._peer("CommandLine", "dbt", "dbt"),
            "dbtRunner": self._peer("Runner", "dbtRunner"),
            "interface": self._peer("Interface", "interface"),
        }

    def _peer(self, kind: str, name: str, *args: str):
        factory = f"benchmarks.loop_contenders:{kind}"
        return self.bench.peer(factory, str(self.roots[name]), *args, env=self.env)

    def fill_databases(self) -> None:
        """Every model exists in the warehouse, as on a project in use."""
        run = self.wb.warehouse.run_command
        parents = projects.parents_of(self.model, self.count)
        rows = "select number as id, toFloat64(number) as amount, id as segment from numbers(1000)"
        for name in self.roots:
            run(f"create database if not exists {name}")
            for number in range(self.count):
                # Views are quick to make, and as costly for dbt to list.
                kind = "table {} order by id" if number in parents else "view {}"
                run(f"create or replace {kind.format(f'{name}.m{number}')} as {rows}")

    def attempt(self, name: str, words: list[str], edit: Edit) -> Timed:
        words = [word.format(serial=self.serial) for word in words]
        changed = [str(path) for path in edit(self.roots[name])]
        run = self.workers[name].dbt(words, changed)
        if words[0] in ("run", "build"):
            table = words[-1] if "-s" in words else f"m{self.model}"
            return Timed(
                run.seconds,
                self.wb.warehouse.fetch_value(f"select sum(amount) from {name}.{table}"),
            )
        return Timed(run.seconds, str(run.answer).replace(f"`{name}`.", ""))

    def compare(self, work: str, words: list[str], edit: Edit, peers: list[str], **options) -> None:
        attempt = {name: partial(self.attempt, name, words, edit) for name in self.workers}
        self.bench.compare(
            f"{work}, {self.count:,} models",
            attempt["workbench"],
            {name: attempt[name] for name in peers},
            before_round=lambda: setattr(self, "serial", self.serial + 1),
            **options,
        )

    def edit_model(self, root: Path, path: Path | None = None) -> list[Path]:
        path = path or projects.model_path(root, self.model)
        parents = projects.parents_of(self.model, self.count)
        path.write_text(projects.model_sql(self.model, parents, offset=self.serial))
        return [path]

    def edit_yaml(self, root: Path) -> list[Path]:
        path = projects.model_path(root, self.model).with_name("_models.yml")
        path.write_text(path.read_text().replace(f"Model {self.model}.", f"Model {self.model}.."))
        return [path]

    def edit_macro(self, root: Path) -> list[Path]:
        path = root / "macros" / "rare.sql"
        path.write_text(f"{{% macro rare() %}}{self.serial}{{% endmacro %}}")
        return [path]

    def add_model(self, root: Path) -> list[Path]:
        return self.edit_model(root, root / "models" / f"added{self.serial}.sql")

    def delete_model(self, root: Path) -> list[Path]:
        path = min(root.glob("models/added*.sql"))
        path.unlink()
        return [path]

    def replace_ours(self, kind: str, *args: str, env: dict[str, str] | None = None) -> None:
        self.workers["workbench"].close()
        factory, home = f"benchmarks.loop_contenders:{kind}", str(self.roots["workbench"])
        self.workers["workbench"] = self.bench.ours(factory, home, *args, env=env)


def run(bench: Bench) -> None:
    for count in SIZES:
        race = Race(bench, count)
        race.fill_databases()
        select = ["-s", f"m{race.model}"]
        warm = ["dbtRunner", "interface"]
        target = 2.5 if count < 1000 else 10
        everyone = ["dbt", *warm]
        race.compare(
            "edit, run",
            ["run", *select],
            race.edit_model,
            everyone,
            target=target,
            floor=race.floor.run,
        )
        if count == 1000:
            _other_work(race, select, warm)
        for worker in race.workers.values():
            worker.close()
        embedded.stop_server(race.roots["workbench"])


def _other_work(race: Race, select: list[str], warm: list[str]) -> None:
    floor, edit = race.floor, race.edit_model
    for kind, columns in QUERIES.items():
        query = f"select {columns} from {{{{ ref('m{race.model}') }}}}"
        ours, peer = (partial(race.workers[n].query, query) for n in ("workbench", "interface"))
        race.bench.compare(
            f"ad-hoc ref() query, {kind}",
            ours,
            {"interface": peer},
            target=1,
            rounds=200,
            floor=partial(floor.query, query),
        )
    # `compile` and `ls` ask the warehouse nothing.
    for command, least in {
        "test": floor.test,
        "compile": None,
        "show": floor.show,
        "ls": None,
    }.items():
        race.compare(f"edit, {command}", [command, *select], edit, warm, target=10, floor=least)
    run, rebuild = ["run", *select], partial(race.compare, floor=floor.run)
    rebuild("edit YAML, run", run, race.edit_yaml, warm, target=5)
    rebuild("add a model, run", ["run", "-s", "added{serial}"], race.add_model, warm, target=5)
    rebuild("delete a model, run", run, race.delete_model, ["dbtRunner"], target=5)
    rebuild("edit a macro, run", run, race.edit_macro, warm, target=2)

    race.replace_ours("NewKernel")
    rebuild("edit, start a kernel, run", run, edit, ["dbt"], target=1, rounds=3)
    race.replace_ours("CommandLine", "workbench", env={"WORKBENCH_WARM": "1"})
    rebuild("edit, run in a terminal", run, edit, ["dbt"], target=2)
    race.replace_ours("CommandLine", "workbench")
    rebuild("edit, run in a script", run, edit, ["dbt"], target=2, rounds=3)
    build_everything(race)


def build_everything(race: Race) -> None:
    for name in race.roots:
        race.wb.warehouse.run_command(f"drop database if exists {name} sync")
    # The peer writes no artifacts, and with no selection we would wait for ours.
    build = partial(race.compare, words=["build", "--no-write-json"], edit=lambda _: [])
    options = {"peers": ["dbt"], "target": 2, "rounds": 1, "warm_up": False}
    build("build everything in an empty database", floor=race.floor.build, **options)
    build("build everything again", floor=race.floor.build, **options)
