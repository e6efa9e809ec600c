"""`docs serve` on a background thread."""

import secrets
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from workbench.dbt_runtime.results import Result
from workbench.displayable import BackgroundJob
from workbench.errors import WorkbenchError

_PAGES = ("index.html", "manifest.json", "catalog.json")


class DocsSite(Result, BackgroundJob):
    _view = "docs_site"

    def __init__(self, target: str, config: Any, host: str, port: int) -> None:
        super().__init__("docs serve", target)
        directory = Path(config.project_target_path).resolve()
        public = [directory / name for name in (*_PAGES, *config.asset_paths)]
        # An unguessable path hides the SQL from other users and from web pages.
        prefix = f"/{secrets.token_urlsafe(12)}/"

        class Handler(SimpleHTTPRequestHandler):
            def translate_path(self, path: str) -> str:
                self.directory = str(directory)
                file = Path(super().translate_path("/" + path.removeprefix(prefix)))
                file = file / "index.html" if file == directory else file
                allowed = path.startswith(prefix) and any(map(file.is_relative_to, public))
                return str(file) if allowed else ""

            def log_message(self, *_: Any) -> None:
                pass

        try:
            self._server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise WorkbenchError(
                f"Cannot serve on {host}:{port}: {error.strerror}. `--port 0` takes any free port."
            ) from None
        self.url = f"http://{host}:{self._server.server_port}{prefix}"
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        self._thread.join()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
