"""Tab in a real kernel. `|` marks the cursor."""

import pytest

from tests.support import Kernel, db, opened, wait_until, write_project

PROJECT = {
    "models/staging/stg_orders.sql": "{{ config(tags=['nightly']) }} select 1 as id, 2 as paid",
    "models/marts/orders.sql": "select * from {{ ref('stg_orders') }}",
    "models/schema.yml": """
        sources:
          - name: raw
            schema: RAW
            tables: [{name: payments, columns: [{name: payer}, {name: amount}]}]
        models:
          - name: orders
            columns: [{name: id, data_tests: [unique]}]
        """.replace("RAW", db("raw")),
}
JOIN = "from {{ ref('stg_orders') }} as o join {{ source('raw', 'payments') }} p"


def tab(kernel, marked):
    """The cells that the completions would give."""
    code = marked.replace("|", "")
    reply = kernel.client.complete(code, marked.index("|"), reply=True, timeout=120)["content"]
    return {
        code[: reply["cursor_start"]] + m + code[reply["cursor_end"] :] for m in reply["matches"]
    }


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    root = write_project(tmp_path_factory.mktemp("shop"), PROJECT)
    with opened(root), Kernel(root) as kernel:
        kernel.run("%load_ext workbench")
        kernel.before_opening = tab(kernel, "%dbt prev|"), tab(kernel, "%dbt preview stg_|")
        kernel.run("import sys; assert 'dbt.parser' not in sys.modules")
        kernel.run("%dbt run")
        yield kernel


def test_commands_complete_before_any_project_is_parsed(kernel):
    assert kernel.before_opening == ({"%dbt preview"}, set())


@pytest.mark.parametrize(
    ("marked", "endings"),
    [
        ("%dbt sn|", ["apshot"]),
        ("df = %dbt preview stg|", ["_orders"]),
        ("x = 1\n%dbt preview raw.|", ["payments"]),
        ("%dbt source fr|", ["eshness"]),
        ("%dbt run --full|", ["-refresh"]),
        ("%dbt show orders --c|", ["te"]),
        ("%dbt preview orders --targ|", ["et", "et-path"]),
        ("%dbt ls --resource-type see|", ["d"]),
        ("%dbt build -s 2+ord|", ["ers"]),
        ("%dbt build -s orders st|", ["aging", "g_orders"]),
        ("%dbt build --select=tag:|", ["nightly"]),
        ("%dbt check orders,source:|", ["raw.payments"]),
        ("%dbt failures un|", ["ique_orders_id"]),
        ("%dbt lineage --column raw.payments.a|", ["mount"]),
        ("%%dbt model or|", ["ders"]),
        ("%%dbt\nselect * from {{ ref('|') }}", ["orders", "stg_orders"]),
        ('%%dbt df <<\nselect *\nfrom {{ source("|', ["raw"]),
        ("%%dbt\nselect * from {{ source('raw', 'p|", ["ayments"]),
        ("wb.sql(\"select * from {{ ref('o|", ["rders"]),
        (f"%%dbt\nselect p.|\n{JOIN}", ["amount", "payer"]),
        ("import collections\ncollections.Ordered|", ["Dict"]),
    ],
)
def test_completes(kernel, marked, endings):
    assert tab(kernel, marked) == {marked.replace("|", ending) for ending in endings}


def test_undocumented_columns_come_from_the_warehouse(kernel):
    marked = f"%%dbt\nselect sum(pa|)\n{JOIN}"
    wait_until(lambda: tab(kernel, marked) == {marked.replace("|", end) for end in ("id", "yer")})


def test_a_warehouse_that_never_answers_does_not_hold_it_up(kernel):
    kernel.run(
        "import threading, workbench.clickhouse.relations as relations\n"
        "tables, release = relations.fetch_tables, threading.Event()\n"
        "relations.fetch_tables = lambda *_: release.wait() and {}"
    )
    marked = "%%dbt\nselect am| from {{ source('raw', 'payments') }}"
    assert tab(kernel, marked) == {marked.replace("|", "ount")}
    kernel.run("relations.fetch_tables = tables; release.set()")
