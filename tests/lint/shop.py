"""Short ways to write the models of a small shop."""

from tests.support import db

RAW, DEFAULT = db("raw"), db("default")
SOURCES = f"""
sources:
  - name: raw
    schema: {RAW}
    tables: [{{name: sales}}, {{name: refunds}}, {{name: versions}}]
"""
SALES, REFUNDS, VERSIONS = (
    f"{{{{ source('raw', '{name}') }}}}" for name in ("sales", "refunds", "versions")
)
SUMMING, AGGREGATING, REPLACING = (
    f"{kind}MergeTree()" for kind in ("Summing", "Aggregating", "Replacing")
)


def create_sources(warehouse):
    columns = (
        "id UInt32, shop String, item String, amount Int64, at DateTime, note Nullable(String)"
    )
    warehouse.run_command(f"DROP DATABASE IF EXISTS {RAW} SYNC")
    warehouse.run_command(f"CREATE DATABASE {RAW}")
    for name in ("sales", "refunds", "versions"):
        engine = REPLACING if name == "versions" else "MergeTree"
        warehouse.run_command(f"CREATE TABLE {RAW}.{name} ({columns}) ENGINE {engine} ORDER BY id")


def ref(name):
    return f"{{{{ ref('{name}') }}}}"


def make_model(kind, sql, engine=None, key=None, **config):
    given = {"materialized": kind, "engine": engine, "order_by": key, **config}
    settings = ", ".join(f"{name}={value!r}" for name, value in given.items() if value is not None)
    return f"{{{{ config({settings}) }}}}\n{sql}\n"


def make_table(sql, *storage, **config):
    return make_model("table", sql, *storage, **config)


def make_stream(sql, *storage, into=None, **config):
    target = f"{{{{ materialization_target_table(ref('{into}')) }}}}\n" if into else ""
    return make_model("materialized_view", target + sql, *storage, **config)


def join_views(**queries):
    return "\nunion all\n".join(f"--{n}:begin\n{sql}\n--{n}:end" for n, sql in queries.items())


def make_files(models):
    return {"models/sources.yml": SOURCES} | {f"models/{n}.sql": sql for n, sql in models.items()}
