"""Entry point of the warehouse process: daemonize, serve, and report startup to the parent."""

import os
import sys
from contextlib import suppress


def notify_parent(message: str) -> None:
    """Write `message` to stdout, then close that pipe."""
    with suppress(OSError):  # the parent may have been interrupted
        os.write(1, message.encode(errors="replace"))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def run_process(project_dir: str, lock_descriptor: str) -> None:
    try:
        from workbench.embedded.lifetime import run_server

        run_server(project_dir, int(lock_descriptor), notify_parent)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        notify_parent(str(error))


if __name__ == "__main__":
    if os.fork() == 0:  # an orphan is no kernel's child to kill, and leaves no zombie
        run_process(*sys.argv[1:])
    os._exit(0)
