"""The embedded warehouse: one background process per project, with chDB behind HTTP.

This package's own import is light. Only the process itself (`__main__`) loads chDB and aiohttp.
"""

from workbench.embedded.control import Status, ensure_running, get_status, stop_server
from workbench.embedded.data_directory import Address

__all__ = ["Address", "Status", "ensure_running", "get_status", "stop_server"]
