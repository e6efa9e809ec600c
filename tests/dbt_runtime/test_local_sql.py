import pytest

from workbench.dbt_runtime import local_sql
from workbench.dbt_runtime.local_sql import ExternalSystemError, localize_sql


@pytest.mark.parametrize(
    "sql",
    [
        "create table t (a UInt8) engine Kafka('b', 't', 'g', 'CSV')",
        "create table t (a UInt8) engine = Kafka settings kafka_format = 'CSV'",
        "# don't\ncreate table t (a UInt8) engine = Kafka('b', 't', 'g', 'CSV')",
        "// don't\ncreate table t (a UInt8) engine = Kafka('b', 't', 'g', 'CSV')",
        "create table t (a String default $$it's$$) engine /* x */ = `Kafka`('b')",
        "/* a /* nested ' */ comment */ attach table t (a UInt8) ENGINE=URL('u', CSV)",
        "create table t (a UInt8) as s3('u')",
        "create table t as /* x */ `remote` ('h', db, t)",
        "create database d engine PostgreSQL('h', 'd', 'u', 'p')",
        "insert into function s3('u') select 1",
        "insert into table /* x */ function url('u', CSV) values (1)",
    ],
)
def test_external_systems_are_refused_unless_allowed(sql):
    with pytest.raises(ExternalSystemError, match="workbench_allow_external_engines"):
        localize_sql(sql, allow_external=False)
    assert localize_sql(sql, allow_external=True) == sql


@pytest.mark.parametrize(
    "sql",
    [
        "select 'engine = Kafka', `on cluster x` -- engine = Kafka",
        "select name from system.tables where engine = 'Kafka' or engine = url",
        "select * from a join b on cluster = name join c on cluster in (1)",
        "create view v as select engine url, a as url from s3('u')",
        "create table t (engine String, url String) engine = Log",
        "insert into function file('a.csv') select 1",
        "insert into t (a) format CSV\nit's on cluster main\nengine = Kafka",
        "insert into t (a) format CSV\nruns on cluster main, as s3(x)",
    ],
)
def test_other_statements_are_unchanged(sql):
    assert localize_sql(sql, allow_external=False) == sql


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("# it's\n grant select on t to u", "select 1"),
        ("rename table a to b on cluster 'main'", "rename table a to b "),
        ('exchange tables a and b ON CLUSTER "é" ', "exchange tables a and b  "),
        ("system sync replica on cluster {cluster} t", "system sync replica  t"),
        ("create table t engine = SharedMergeTree", "create table t engine = MergeTree"),
        (
            "create table é on cluster c engine ReplicatedReplacingMergeTree('/p', '{r}', v)",
            "create table é  engine ReplacingMergeTree( v)",
        ),
        (
            "create table t engine = ReplicatedSummingMergeTree(a) order by b",
            "create table t engine = SummingMergeTree(a) order by b",
        ),
    ],
)
def test_grants_clusters_and_replication_are_removed(sql, expected):
    assert localize_sql(sql, allow_external=False) == expected


def test_ordinary_statements_are_not_tokenized(monkeypatch):
    monkeypatch.delattr(local_sql, "iterate_tokens")
    for sql in (
        "create table t engine = MergeTree() order by a empty as (select url, a from events)",
        "/* {} */ select name, engine from system.tables",
    ):
        assert localize_sql(sql, allow_external=False) == sql
