"""The grants that each role needs, and which of them the current user lacks."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from workbench.clickhouse.queries import Warehouse
from workbench.sql.text import quote_name, split_arguments

# {database} is each database of the project; {workbench} is the profile's workbench_database.
_READER = (
    ("SELECT", "{database}.*"),
    ("SELECT", "{workbench}.*"),
    ("SELECT", "system.parts"),
    ("SELECT", "system.mutations"),
    ("SELECT", "system.processes"),
    ("SELECT", "system.view_refreshes"),
)
_WRITER = (
    *_READER,
    (
        "INSERT, ALTER, CREATE DATABASE, CREATE TABLE, CREATE VIEW, DROP TABLE, DROP VIEW",
        "{database}.*",
    ),
    ("INSERT, CREATE DATABASE, CREATE TABLE", "{workbench}.*"),
    ("CREATE TEMPORARY TABLE", "*.*"),
)
ROLE_GRANTS = {
    "reader": _READER,
    "feed": _WRITER,
    "developer": (
        *_WRITER,
        (
            "TRUNCATE, CREATE DICTIONARY, DROP DICTIONARY, SYSTEM MERGES, SYSTEM VIEWS",
            "{database}.*",
        ),
        ("SELECT", "system.query_log"),
    ),
}
_STATEMENT = re.compile(r"(GRANT|REVOKE) (.+?) ON (\S+) (?:TO|FROM) ")


def find_missing_grants(warehouse: Warehouse, databases: Iterable[str]) -> dict[str, list[str]]:
    """For each role, what follows GRANT in the statements that the current user lacks."""
    # ClickHouse 24.8 has neither CHECK GRANT nor SHOW GRANTS FINAL.
    roles = warehouse.fetch_rows("SELECT role_name FROM system.enabled_roles")
    queries = ["SHOW GRANTS", *(f"SHOW GRANTS FOR {quote_name(role)}" for (role,) in roles)]
    grantees = [[line for (line,) in warehouse.fetch_rows(query)] for query in queries]
    parents = dict(
        warehouse.fetch_rows(
            "SELECT toString(privilege), toString(parent_group) FROM system.privileges"
        )
    )
    workbench_database = warehouse.profile().get("workbench_database") or "workbench"
    missing: dict[str, list[str]] = {}
    for role in ROLE_GRANTS:
        for privileges, scope in expand_grants(role, databases, workbench_database):
            if missing_privileges := [
                privilege
                for privilege in privileges.split(", ")
                if not any(is_granted(lines, parents, privilege, scope) for lines in grantees)
            ]:
                missing.setdefault(role, []).append(f"{', '.join(missing_privileges)} ON {scope}")
    return missing


def expand_grants(
    role: str, databases: Iterable[str], workbench_database: str
) -> Iterator[tuple[str, str]]:
    for privileges, scope in ROLE_GRANTS[role]:
        scopes = {scope.format(database=each, workbench=workbench_database) for each in databases}
        yield from ((privileges, each) for each in sorted(scopes))


def is_granted(statements: list[str], parents: dict[str, str], privilege: str, scope: str) -> bool:
    """Apply one grantee's SHOW GRANTS in order. `parents` maps a privilege to its group."""
    groups = [privilege]
    while parent := parents.get(groups[-1]):
        groups.append(parent)
    granted = False
    for statement in filter(None, map(_STATEMENT.match, statements)):
        verb, privileges, pattern = statement.groups()
        if fnmatchcase(scope, pattern.replace("`", "")) and not {"ALL", *groups}.isdisjoint(
            split_arguments(privileges)
        ):
            granted = verb == "GRANT"
    return granted
