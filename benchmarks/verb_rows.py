"""What the `verbs` area times. `$name` is filled in for each size of input."""

import re
from dataclasses import dataclass
from typing import Any

from benchmarks.harness import REPO
from workbench.commands import Interface, list_verbs, load_verb
from workbench.dbt_runtime.project import COMMANDS

# `deps` stands for the commands that stock dbt runs in a process of its own.
_LIKE_DEPS = {"clean", "debug", "init"}


@dataclass(frozen=True)
class Row:
    """One piece of work, as it is typed in each interface that has it."""

    name: str
    python: str = ""
    magic: str = ""
    command: str = ""
    before: str = ""  # a cell that runs, untimed, before each call
    after: str = ""  # and one after each call in the kernel
    ready: str = ""  # a command that goes on running is timed until it prints this
    stays_warm: bool = True  # whether a terminal is any quicker than a script


def verb(line: str, python: str, name: str = "", **more: Any) -> Row:
    return Row(name or f"`{line}`", python, f"%dbt {line}", f"workbench {line}", **more)


def dbt(line: str, name: str = "", **more: Any) -> Row:
    spellings = (f"wb.dbt('{line}')", f"%dbt {line}", f"workbench dbt {line}")
    return Row(name or f"`{line}`", *spellings, **more)


def cell(name: str, python: str, magic: str = "", **more: Any) -> Row:
    return Row(name, python, magic, **more)


_QUERY = "select count(), sum(amount) from {{ ref('$m') }}"
_FAIL_THEN_MEND = """file.write_text('select no_such_column')
wb.dbt('run -s $m --no-raise')
file.write_text(sql)"""
_EXPLORER = """from workbench.notebook.lineage_explorer import LineageExplorer
explorer = LineageExplorer(wb.lineage('+$m'))"""

# $m is a model of the last layer, $sql its text, and `file` its path.
BY_MODELS = [
    cell("`open`", "Workbench().status()", "%dbt open"),
    verb("status", "wb.status()"),
    dbt("parse"),
    dbt("ls -s +$m"),
    dbt("run -s $m"),
    dbt("test -s $m"),
    dbt("build -s $m"),
    verb("timings", "wb.timings()"),
    dbt("retry", before=_FAIL_THEN_MEND),
    dbt("seed"),
    dbt("snapshot"),
    dbt("clone -s $m --state saved"),
    dbt("source freshness"),
    dbt("run-operation ping"),
    dbt("docs generate -s $m"),
    dbt("docs serve --port 0", "`docs serve`", after="_.stop()", ready="dbt docs:"),
    verb("compile $m", "wb.compile('$m')"),
    verb("preview $m", "wb.preview('$m')"),
    verb("show $m", "wb.show('$m')"),
    cell("`%%dbt`, one row", f'wb.sql("{_QUERY}")', f"%%dbt\n{_QUERY}"),
    cell("`edit $m`", "", "%dbt edit $m"),
    cell("`%%dbt model $m`", "wb.save_model('$m', sql)", "%%dbt model $m\n$sql"),
    verb("lineage +$m", "wb.lineage('+$m')"),
    verb("lineage --column $m.amount", "wb.column_lineage('$m', 'amount')"),
    cell("lineage explorer: a click", "explorer.click_node(0);", before=_EXPLORER),
    cell("lineage explorer: a search", "explorer.search_nodes('$m');", before=_EXPLORER),
    verb("impact $m.amount", "wb.impact('$m.amount')"),
    verb("find amount", "wb.find('amount')"),
    verb("describe $m", "wb.describe('$m')"),
    verb("diff $m", "wb.diff('$m')"),
    verb("failures $m", "wb.failures('$m')"),
    verb("check", "wb.check()"),
    verb("document $m", "wb.document('$m')"),
]

_STAGING = "stg_coinbase__trades"
_EVERY_TRADE = f"select * from {{{{ ref('{_STAGING}') }}}}"
_LIVE = "market.live(wb, 'BTC-USD', '$feed_url')"
_EMPTY = "empty(wb)"

# Each call loads $n trades into empty tables, or finds $n stored.
BY_ROWS = [
    verb(
        "feed replay trades.jsonl",
        "market.replay(wb, 'trades.jsonl')",
        "`feed replay`",
        before=_EMPTY,
    ),
    verb(
        "feed backfill BTC-USD --since 1h --url $rest_url",
        "market.backfill(wb, 'BTC-USD', '1h', '$rest_url')",
        "`feed backfill`, 1 / 10 pages",
        before=_EMPTY,
    ),
    verb(
        "sample source:coinbase --from prod --limit $n",
        "wb.sample('source:coinbase', 'prod', $n)",
        "`sample`",
        before=_EMPTY,
    ),
    verb(
        "feed simulate --trades $n",
        "market.simulate(wb, trades=$n)",
        "`feed simulate`",
        before=_EMPTY,
    ),
    verb(
        "load trades.csv --into bench.trades --mode replace",
        "wb.load('trades.csv', 'bench.trades', mode='replace')",
        "`load`, a CSV file",
    ),
    verb(f"preview {_STAGING}", f"wb.preview('{_STAGING}')", "`preview`"),
    verb("show vwap_5_minute", "wb.show('vwap_5_minute')", "`show`"),
    cell("`%%dbt`, every row", f'wb.sql("{_EVERY_TRADE}")', f"%%dbt\n{_EVERY_TRADE}"),
    verb(f"diff {_STAGING}", f"wb.diff('{_STAGING}')", "`diff`"),
    verb("vwap --every 1h", "market.vwap(wb, every='1h')"),
    cell(
        "`slippage`, 20 orders",
        "market.slippage(wb, fills)",
        before=f"fills = wb.preview('{_STAGING}', 20).assign(order_id=range(20))",
    ),
    cell("`explore`", "notebook.explore(wb)", "%dbt explore"),
    verb("reconcile", "wb.reconcile()"),
    verb(
        "watch 2+vwap_5_minute --once", "wb.watch('2+vwap_5_minute', once=True)", "`watch --once`"
    ),
    verb(
        "feed live BTC-USD --url $feed_url",
        _LIVE,
        "`feed live`, until subscribed",
        after="_.stop()",
        ready="running",
    ),
    verb("feed stop", "market.stop(wb)", before=_LIVE),
]

STOP = Row("`stop`", command="workbench stop", stays_warm=False)
OF_ONE_SIZE = [
    Row("`help`", magic="%dbt help", command="workbench help", stays_warm=False),
    cell("`client`", "wb.client()"),
    cell("`--target`", "wb.retarget('embedded').status()", "%dbt status --target embedded"),
    dbt("deps", stays_warm=False),
    Row("`init`", command="workbench init laid_out", stays_warm=False),
    Row(
        "`lab`, until it listens",
        command="workbench lab --no-browser --allow-root --ip=127.0.0.1 --port=0 "
        "--LabApp.extension_manager=readonly",
        ready="is running at",
        stays_warm=False,
    ),
    STOP,
    Row("`env`, starting the warehouse", command="workbench env", stays_warm=False),
]


def without_a_row() -> list[str]:
    """The magics, commands and documented calls that no row times."""
    dbts = [name for name in COMMANDS if name not in _LIKE_DEPS and not name.startswith("-")]
    dbts = [
        name for name in dbts if name not in list_verbs(Interface.LINE_MAGIC) and name != "list"
    ]  # the same as ls
    reference = (REPO / "docs" / "reference.md").read_text()
    expected = [
        *(f"%dbt {name}" for name in (*_list_paths(Interface.LINE_MAGIC), *dbts)),
        *("%%dbt\n", "%%dbt model"),
        *(f"workbench {name}" for name in _list_paths(Interface.TERMINAL)),
        *(f"workbench dbt {name}" for name in dbts),
        *re.findall(
            r"\b(?:wb|market|notebook)\.(?!current)\w+",
            reference,
        ),
    ]
    rows = (*BY_MODELS, *BY_ROWS, *OF_ONE_SIZE)
    timed = "\n".join(text for row in rows for text in (row.python, row.magic, row.command))
    return sorted({text for text in expected if not re.search(rf"{re.escape(text)}\b(?!-)", timed)})


def _list_paths(interface: Interface) -> list[str]:
    return [
        f"{verb} {name}".strip()
        for verb in list_verbs(interface)
        for name in getattr(load_verb(verb), "commands", [""])
    ]
