"""Detect and repair changes made to the data directory while no warehouse was running."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from workbench.embedded.connection import Connection
from workbench.embedded.errors import RequestError


def drop_followed_links(data: Path) -> None:
    """ClickHouse links names to `store/`. It rejects links that a copy made directories.

    It makes the links again by itself.
    """
    for database in data.glob("metadata/*.sql"):
        link = database.with_suffix("")
        if (
            link.is_symlink()
            or not link.exists()
            or not (tables := _find_store_directory(data, database))
        ):
            continue
        for table in tables.glob("*.sql"):
            if _find_store_directory(data, table):
                _remove_path(data / "data" / database.stem / table.stem)
        _remove_path(link)


def _find_store_directory(data: Path, definition: Path) -> Path | None:
    """The directory in `store/` of a database or a table, if it has one."""
    found = re.match(rb"ATTACH [A-Z ]+ _ UUID '([\da-f-]+)'", definition.read_bytes())
    directory = found and data / "store" / found[1][:3].decode() / found[1].decode()
    return directory if directory and directory.is_dir() else None


def _remove_path(link: Path) -> None:
    if link.is_dir() and not link.is_symlink():
        shutil.rmtree(link)
    else:
        link.unlink(missing_ok=True)


def list_broken_parts(data: Path) -> set[Path]:
    return set(data.glob("store/*/*/detached/broken*"))


def describe_broken_parts(connection: Connection, parts: set[Path]) -> list[str]:
    """The engine silently detaches a part that it cannot read."""
    if not parts:
        return []
    owners = {part.parents[1].name for part in parts}
    tables = connection.fetch_rows("SELECT uuid, database || '.' || name FROM system.tables")
    names = sorted(name for uuid, name in tables if uuid in owners)
    return [
        f"Rows may be missing from {', '.join(names)}: damaged files were set aside, and "
        "system.detached_parts lists them. Build or load those rows again, or restore a backup."
    ]


def clear_stale_feeds(connection: Connection) -> list[str]:
    """Clear the statuses of feeds that were running when the directory was copied or moved."""
    with suppress(RequestError):  # no feed has ever run
        if connection.fetch_rows(
            "SELECT 1 FROM workbench.feeds FINAL WHERE running "
            "AND written_at > (SELECT max(written_at) FROM workbench.feeds) - 15"
        ):
            connection.run_query("TRUNCATE TABLE workbench.feeds")
            return [
                "This project was copied or moved while a feed was writing, so its tables may be "
                "from different moments. Run `reconcile --repair` before you rely on them."
            ]
    return []
