"""Reject writes when the disk is nearly full.

chDB ignores a write that fails. On a full disk, ALTER reports success and leaves the table with an
empty definition, and the database never opens again.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.embedded.data_directory import DIRECTORY_NAME
from workbench.embedded.errors import RequestError

# DROP and TRUNCATE are not among these: they free space.
WRITING_VERBS = {
    *("alter", "attach", "backup", "create", "delete", "insert"),
    *("optimize", "replace", "restore", "undrop", "update"),
}
_MAX_RESERVED_BYTES = 64 << 20
_MIN_FREE_BYTES = 64 << 10


def get_reserved_bytes() -> int:
    return min(_MAX_RESERVED_BYTES, shutil.disk_usage(DIRECTORY_NAME).total // 10)


@contextmanager
def check_disk_space() -> Iterator[None]:
    if shutil.disk_usage(DIRECTORY_NAME).free < (reserved_bytes := get_reserved_bytes()):
        raise RequestError(
            f"The disk has under {reserved_bytes >> 20} MiB left, so nothing was written. "
            "Free some space, or drop a table.",
            "NOT_ENOUGH_SPACE",
        )
    yield
    if shutil.disk_usage(DIRECTORY_NAME).free < _MIN_FREE_BYTES:
        raise RequestError(
            "The disk filled up during this statement, and what it wrote may be cut short. "
            "Free some space, and build or load its table again.",
            "NOT_ENOUGH_SPACE",
        )
