import re

import pytest

from tests.support import REPO
from workbench.clickhouse import QueryError
from workbench.clickhouse.grants import ROLE_GRANTS, expand_grants, find_missing_grants, is_granted


def test_the_manual_lists_each_roles_grants():
    manual, documented = (REPO / "docs/servers.md").read_text(), set()
    for role in ROLE_GRANTS:
        documented |= set(re.findall(rf"^GRANT (.+) ON (\S+) TO {role};$", manual, re.M))
        assert documented == set(expand_grants(role, ["analytics"], "workbench"))


def test_a_user_with_all_grants_lacks_none(warehouse):
    assert find_missing_grants(warehouse, ["analytics"]) == {}


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["GRANT SELECT, CREATE ON `shop`.* TO u"], True),
        (["GRANT CREATE TABLE ON sh*.* TO u"], True),
        (["GRANT CREATE TABLE ON shop.orders TO u", "GRANT SELECT ON *.* TO u"], False),
        (["GRANT ALL ON *.* TO u", "REVOKE CREATE ON shop.* FROM u"], False),
    ],
)
def test_groups_wildcards_and_revokes_are_applied(statements, expected):
    assert is_granted(statements, {"CREATE TABLE": "CREATE"}, "CREATE TABLE", "shop.*") is expected


def test_a_denied_query_gives_the_grant_statement():
    error = QueryError.from_text(
        "Code: 497. DB::Exception: ann: Not enough privileges. To execute this query, it's "
        "necessary to have the grant SELECT(active, `table`) ON system.parts. (ACCESS_DENIED)"
    )
    assert error.is_denied
    assert str(error).endswith("GRANT SELECT(active, `table`) ON system.parts TO ann")
