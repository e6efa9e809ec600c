"""Runs dbt commands in forks of one warm process, each disrupted at one of its write statements."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from clickhouse_connect.driver.httpclient import HttpClient

from tests.support import REPO
from workbench import Workbench

WRITE = re.compile(
    r"(?:\s+|--[^\n]*|/\*.*?\*/)*+(?:insert|delete|alter|truncate|drop|rename|exchange|create)\b",
    re.I | re.S,
)
UNDISRUPTED, INTERRUPTED = 0, 130


@contextmanager
def start_disruptor(root):
    """Yields `run(command, signal_name, index)`, which returns the command's exit status."""
    process = subprocess.Popen(
        [sys.executable, "-m", "tests.streaming.atomic.disruptor", root],
        cwd=REPO,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def run(*request):
        print(json.dumps(request), file=process.stdin, flush=True)
        return int(process.stdout.readline())

    try:
        yield run
    finally:
        process.communicate()


def _signal_at(signal_name, index):
    """Send the signal just before write statement number `index`, dbt's or the workbench's."""
    remaining = [index]

    def wrap(method):
        def send(self, sql, *args, **options):
            is_heartbeat = threading.current_thread().name == "workbench-lock"
            if isinstance(sql, str) and WRITE.match(sql) and not is_heartbeat:
                remaining[0] -= 1
                if remaining[0] == -1:
                    signal.pthread_kill(threading.main_thread().ident, signal.Signals[signal_name])
                    time.sleep(0.05)  # The statement still goes out, as one in flight would.
            return method(self, sql, *args, **options)

        return send

    for name in ("command", "query", "raw_query"):
        setattr(HttpClient, name, wrap(getattr(HttpClient, name)))


def _serve(root):
    from workbench import lint  # noqa: F401
    from workbench.dbt_runtime import tasks
    from workbench.streaming.rebuild import rebuild  # noqa: F401

    signal.signal(signal.SIGINT, signal.default_int_handler)
    wb = Workbench(root)
    for line in sys.stdin:
        command, signal_name, index = json.loads(line)
        wb.dbt("parse --no-write-json")  # opens no connection that a fork would share
        tasks.get_task_class("build")
        if not (child := os.fork()):
            status = 1
            try:
                _signal_at(signal_name, index)
                wb.dbt(f"{command} --no-write-json")
                status = UNDISRUPTED
            except KeyboardInterrupt:
                status = INTERRUPTED
            except Exception as error:
                print(error, file=sys.stderr, flush=True)
            finally:
                os._exit(status)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    import workbench.dbt_runtime.warm  # noqa: F401

    _serve(sys.argv[1])
