"""Every verb through Python, the magic and the command line, on a small and a large input.

There is no peer here: it shows what each interface adds, and what grows with the input. Cells run
in a real kernel, and their time includes making what the notebook displays. The command line
stays warm in a terminal, and starts anew in a script. The tables are printed as Markdown.
"""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from string import Template
from typing import Any

from jupyter_client.manager import KernelManager

from benchmarks import projects
from benchmarks.harness import REPO, Bench, timed
from benchmarks.verb_rows import BY_MODELS, BY_ROWS, OF_ONE_SIZE, STOP, Row, without_a_row
from tests.market.exchange import Exchange, ticker
from tests.market.layers import write_lines
from workbench import Workbench, embedded, market
from workbench.scaffold import copy_template

MODELS = (20, 1000)
ROWS = (1000, 250_000)
_BACKFILLED = (1000, 10_000)  # it asks for eight pages a second, as Coinbase allows
_ROUNDS, _ENOUGH_SECONDS = 5, 0.15

_FIRST_CELL = f"""%load_ext workbench
import sys; sys.path.append({str(REPO)!r})
from pathlib import Path
from workbench import Workbench, market, notebook
wb = notebook.current()"""
# So that each of dbt's commands has something to work on.
_MORE_FILES = {
    "seeds/codes.csv": "code,added\n" + "".join(f"c{n},2026-01-05 00:00:00\n" for n in range(100)),
    "macros/ping.sql": "{% macro ping() %}{% do run_query('select 1') %}{% endmacro %}",
    "snapshots/history.yml": """snapshots:
  - name: history
    relation: ref('codes')
    config: {strategy: check, check_cols: all, unique_key: code}""",
    "models/sources.yml": """sources:
  - name: generated
    tables:
      - name: codes
        config: {loaded_at_field: added, freshness: {error_after: {count: 99999, period: day}}}""",
}

Times = list[float | None]  # the first call, Python, the magic, a terminal and a script


class Desk:
    """A kernel and a terminal in one project."""

    def __init__(self, root: Path, client: Any, env: dict[str, str], names: dict[str, Any]) -> None:
        self._root, self._client, self._env, self._names = root, client, env, names

    def measure(self, row: Row, in_script: bool = True) -> Times:
        """A script takes seconds to start, so it is timed on the large input only."""
        first = row.python or row.magic
        return [
            self._call(row, first) if first else None,
            self._median(row, row.python) if row.python else None,
            self._median(row, row.magic) if row.magic else None,
            self._typed(row) if row.command and row.stays_warm else None,
            self.command(row, warm=False) if row.command and in_script else None,
        ]

    def cell(self, code: str) -> float:
        done = timed(self._client.execute_interactive, self._filled(code), output_hook=_shown)
        assert done.answer["content"]["status"] == "ok", (code, done.answer["content"])
        return done.seconds

    def _filled(self, text: str) -> str:
        return Template(text).substitute(self._names)

    def _call(self, row: Row, code: str) -> float:
        self.cell(row.before)
        seconds = self.cell(code)
        self.cell(row.after)
        return seconds

    def _median(self, row: Row, code: str) -> float:
        times, enough = [], time.monotonic() + _ENOUGH_SECONDS
        while not times or (len(times) < _ROUNDS and time.monotonic() < enough):
            times.append(self._call(row, code))
        return statistics.median(times)

    def _typed(self, row: Row) -> float:
        if not row.ready:  # Ending a command that goes on running also ends the warm process.
            self.command(row, warm=True)
        return self.command(row, warm=True)

    def command(self, row: Row, warm: bool) -> float:
        self.cell(row.before)
        program, *words = shlex.split(self._filled(row.command))
        started, output = time.perf_counter(), ""
        with subprocess.Popen(
            [Path(sys.executable).with_name(program), *words],
            cwd=self._root,
            env=self._env | {"WORKBENCH_WARM": str(int(warm))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            for line in process.stdout:
                output += line
                if row.ready and row.ready in line:
                    seconds = time.perf_counter() - started
                    process.terminate()
                    process.communicate()
                    return seconds
        assert process.returncode == 0 and not row.ready, (row.command, output)
        return time.perf_counter() - started


def _shown(message: dict[str, Any]) -> None:
    """A result that cannot be displayed is an error too, though its cell succeeds."""
    assert message["msg_type"] != "error", message["content"]


@contextmanager
def _desk(root: Path, env: dict[str, str] | None = None, **names: Any) -> Iterator[Desk]:
    homes = ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR")
    env = os.environ | dict.fromkeys(homes, str(root.parent / "jupyter")) | (env or {})
    kernel = KernelManager(transport="ipc", ip=str(root.parent / "kernel"))
    kernel.start_kernel(cwd=str(root), env=env)
    client = kernel.client()
    desk = Desk(root, client, env, names)
    with ExitStack() as stack:
        stack.callback(kernel.shutdown_kernel)
        client.start_channels()
        stack.callback(client.stop_channels)
        client.wait_for_ready()
        desk.cell(_FIRST_CELL)
        stack.callback(desk.command, STOP, warm=True)  # which ends the terminal's process too
        yield desk


def _by_models(bench: Bench, count: int) -> list[Times]:
    root = projects.generate(bench.directory / f"models{count}", count)
    bench.stack.callback(embedded.stop_server, root)
    for name, text in _MORE_FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    model = projects.model_path(root, count - 1)
    wb = Workbench(root)
    wb.dbt(f"run -s +{model.stem}")
    wb.dbt("parse")
    shutil.copytree(root / "target", root / "saved")
    with _desk(root, m=model.stem, sql=model.read_text()) as desk:
        desk.cell(f"file = Path({str(model)!r}); sql = file.read_text()")
        return [desk.measure(row, count == max(MODELS)) for row in BY_MODELS]


def _trading_project(bench: Bench, name: str) -> Workbench:
    root = copy_template("dbt", bench.directory / name)
    bench.stack.callback(embedded.stop_server, root)
    return Workbench(root)


def _server(bench: Bench) -> dict[str, str]:
    """Another embedded warehouse, with trades in it, stands in for the target `prod`."""
    wb = _trading_project(bench, "server")
    market.simulate(wb, trades=max(ROWS))
    address = embedded.ensure_running(wb.project.root)
    return {
        "CLICKHOUSE_HOST": address.host,
        "CLICKHOUSE_PORT": str(address.port),
        "CLICKHOUSE_USER": "default",
        "CLICKHOUSE_SECURE": "false",
        "CLICKHOUSE_CLUSTER": "",
        "DBT_ENV_SECRET_CLICKHOUSE_PASSWORD": address.password,
    }


def _by_rows(bench: Bench, server: dict[str, str], count: int, backfilled: int) -> list[Times]:
    wb = _trading_project(bench, f"rows{count}")
    root, now = wb.project.root, datetime.now(UTC)
    wb.dbt("run -s +vwap_5_minute")
    market.simulate(wb, trades=count)
    wb.preview("stg_coinbase__trades", limit=None).to_csv(root / "trades.csv", index=False)
    write_lines(root / "trades.jsonl", (ticker("SIM-BTC-USD", n + 1, now) for n in range(count)))
    with Exchange(["BTC-USD"]) as exchange:
        for _ in range(backfilled):
            exchange.trade("BTC-USD")
        urls = {"feed_url": exchange.url, "rest_url": exchange.rest_url}
        with _desk(root, server, n=count, **urls) as desk:
            desk.cell("from tests.market.layers import empty\nwb.dbt('ls')")
            return [desk.measure(row, count == max(ROWS)) for row in BY_ROWS]


def _of_one_size(bench: Bench) -> list[Times]:
    with _desk(_trading_project(bench, "plain").project.root) as desk:
        desk.cell("wb.sql('select 1')")
        return [desk.measure(row) for row in OF_ONE_SIZE]


def _print_table(heading: str, rows: list[Row], *sizes: list[Times]) -> None:
    script = "Script, large" if len(sizes) > 1 else "Script"
    print(f"\n| {heading}, in ms | First call | Python | Magic | Terminal | {script} |")
    print("|---|--:|--:|--:|--:|--:|")
    for row, *times in zip(rows, *sizes, strict=True):
        cells = (
            " / ".join(f"{seconds * 1000:,.0f}" for seconds in column if seconds is not None)
            for column in zip(*times, strict=True)
        )
        print(f"| {row.name.replace('$', '')} | {' | '.join(cells)} |", flush=True)


def run(bench: Bench) -> None:
    if missing := without_a_row():
        raise AssertionError(f"Add rows to benchmarks/verb_rows.py for: {missing}")
    times = [_by_models(bench, count) for count in MODELS]
    _print_table("{:,} / {:,} models".format(*MODELS), BY_MODELS, *times)
    server = _server(bench)
    times = [_by_rows(bench, server, *sizes) for sizes in zip(ROWS, _BACKFILLED, strict=True)]
    _print_table("{:,} / {:,} trades".format(*ROWS), BY_ROWS, *times)
    _print_table("No input", OF_ONE_SIZE, _of_one_size(bench))
