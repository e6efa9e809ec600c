"""kill -9 in the middle of a rebuild, and what the next writer finds."""

import signal
import subprocess
import sys
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from tests.streaming.models import OWN_MATERIALIZATION, RAW, STANDARD, external
from tests.streaming.test_rebuild import assert_streaming, built, doubling
from workbench import WorkbenchError
from workbench.sql.text import Relation
from workbench.streaming.lock import write_lock
from workbench.streaming.rebuild.rebuild import _Rebuild
from workbench.streaming.rebuild.transaction import Transaction

# Dies as dbt is about to make the view on stg again: it has dropped it, and swapped its table.
KILLED = """
import os, signal
from clickhouse_connect.driver.httpclient import HttpClient
from workbench import Workbench

command = HttpClient.command

def dying(self, sql, *args, **options):
    if "create materialized view" in sql:
        os.kill(os.getpid(), signal.SIGKILL)
    return command(self, sql, *args, **options)

HttpClient.command = dying
Workbench().dbt("run --full-refresh")
"""


def feed(shop):
    """One sale, written as a feed writes it."""
    n = shop.sold
    batch = pa.table({"id": [n], "shop": [n % 3], "amount": [n], "at": [datetime.now(UTC)]})
    with write_lock(shop.wb.warehouse, Relation(RAW, "sales")) as lock:
        lock.insert(batch)
    shop.sold += 1


def abandon(shop, monkeypatch):
    """A full refresh that fails, and never gets to put anything back."""

    def dying(*_, **__):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(_Rebuild, "finish", dying)
        patch.setattr(Transaction, "finish", lambda _: None)
        shop.wb.dbt("run --full-refresh")


def test_a_feed_puts_back_what_a_killed_rebuild_dropped(shop):
    built(shop)
    shop.write({"models/stg.sql": doubling(STANDARD["models/stg.sql"])})
    assert (
        subprocess.run([sys.executable, "-c", KILLED], cwd=shop.root).returncode == -signal.SIGKILL
    )
    assert not shop.rows("show tables like 'stg_mv'")
    assert shop.rows("select amount from stg where id = 1") == [(2,)]
    feed(shop)
    assert_streaming(shop)


@pytest.mark.parametrize(
    ("files", "broken"),
    [(external(), "stg_feed"), (OWN_MATERIALIZATION, "totals")],
    ids=["external", "own"],
)
def test_each_style_of_view_is_put_back(shop, monkeypatch, files, broken):
    built(shop, files)
    shop.write({f"models/{broken}.sql": files[f"models/{broken}.sql"] + " having nope"})
    abandon(shop, monkeypatch)
    assert not shop.rows(f"show tables like '{broken}'")
    feed(shop)
    assert_streaming(shop)


def test_a_feed_waits_for_a_run_where_another_program_has_written_since(shop, monkeypatch):
    files = external()
    wb = built(shop, files)
    shop.write({"models/stg_feed.sql": files["models/stg_feed.sql"] + " having nope"})
    abandon(shop, monkeypatch)
    shop.sell(3)
    for _ in range(2):
        with pytest.raises(WorkbenchError, match=r"cut short.*written to since") as refusal:
            feed(shop)
    shop.write(files)
    wb.dbt(str(refusal.value).split("`")[1])
    feed(shop)
    assert_streaming(shop)
