import itertools

import pytest

from tests.streaming.models import RAW
from tests.support import db, opened, write_files, write_project

SOURCES = """
    sources:
      - name: raw
        schema: raw
        tables:
          - name: sales
            config:
              loaded_at_field: at
              freshness: {error_after: {count: 1, period: hour}}
""".replace("schema: raw", f"schema: {RAW}")


class Shop:
    """One warm project and warehouse, emptied between tests. `raw.sales` is its source."""

    def __init__(self, wb):
        self.wb, self.root = wb, wb.project.root
        self.sql, self.rows = wb.warehouse.run_command, wb.warehouse.fetch_rows

    def reset(self):
        for database in (db("default"), RAW):
            for (name,) in self.rows(
                f"select name from system.tables where database = '{database}'"
            ):
                self.sql(f"drop table if exists {database}.`{name}` sync")
        self.sql(f"drop table if exists {db('workbench')}.watch_results")
        self.sql(f"create database if not exists {RAW}")
        for path in itertools.chain(
            *(self.root.glob(f"{d}/*") for d in ("models", "tests", "seeds", "snapshots", "macros"))
        ):
            path.unlink()
        self.write({"models/sources.yml": SOURCES})
        self.sold = 0

    def write(self, files):
        write_files(self.root, files)

    def create_sales(self, engine="MergeTree order by id"):
        self.sql(
            f"create table {RAW}.sales (id UInt64, shop UInt8, amount Int64, at DateTime) "
            f"engine {engine}"
        )

    def sell(self, count, at="now()"):
        """The next `count` sales. Each one's amount is its id."""
        self.sql(
            f"insert into {RAW}.sales select number, number % 3, number, {at} "
            f"from numbers({self.sold}, {count})"
        )
        self.sold += count

    def totals(self, table="totals"):
        return dict(self.rows(f"select shop, sum(total) from {table} group by shop"))

    def expected(self, factor=1):
        return {shop: factor * sum(range(shop, self.sold, 3)) for shop in range(3)}


@pytest.fixture(scope="package")
def _shop(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), {})) as wb:
        yield Shop(wb)


@pytest.fixture
def shop(_shop):
    _shop.reset()
    return _shop
