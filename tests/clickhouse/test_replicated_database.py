from types import SimpleNamespace

import pytest

from workbench.clickhouse.connection import omit_on_cluster_for_replicated_databases


@pytest.mark.parametrize(
    ("template", "is_omitted"),
    [
        ("\n  create table if not exists `r`.`t`{} (n Int8)", True),
        ("EXCHANGE TABLES `r`.`a` AND `r`.`b`{}", True),
        ("DROP TABLE `atomic`.`t`{}", False),
        ("create database `r`{}", False),
    ],
)
def test_only_tables_of_a_replicated_database_lose_on_cluster(template, is_omitted):
    def respond(query):
        return b"Replicated\n" if query.endswith("name = 'r'") else query.encode()

    client, statement = SimpleNamespace(raw_query=respond), template.format(" ON CLUSTER `c`")
    omit_on_cluster_for_replicated_databases(client)
    assert client.raw_query(statement).decode() == (
        template.format("") if is_omitted else statement
    )
