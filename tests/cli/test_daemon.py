"""Commands typed in a real shell on a real terminal."""

import json
import os
import tempfile
from pathlib import Path

import pexpect
import psutil
import pytest

from tests.support import BIN, opened, run_command, wait_until, write_project

pytestmark = pytest.mark.embedded("watches this machine's processes, and stops the warehouse")

FILES = {
    "models/answer.sql": "select {{ env_var('ANSWER', '1') }} as x",
    "models/slow.sql": "select count() as n from system.numbers where number > 0",
}


class Terminal:
    def __init__(self, root, temporary):
        self.temporary = temporary
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {
            "PATH": path,
            "TMPDIR": temporary,
            "PS1": "<$?>",
            "TERM": "dumb",
        }
        self.shell = pexpect.spawn(
            "bash", ["--norc"], cwd=root, env=environment, echo=False, encoding="utf-8", timeout=240
        )
        self.finish()

    def finish(self):
        self.shell.expect(r"<(\d+)>")
        return int(self.shell.match[1]), self.shell.before.replace("\r\x1b[K", "")

    def run(self, line):
        self.shell.sendline(line)
        return self.finish()

    def helpers(self):
        return {
            process.pid
            for process in psutil.process_iter(["cmdline"])
            if (process.info["cmdline"] or [""])[-1].startswith(self.temporary)
        }


@pytest.fixture(scope="module")
def wb(tmp_path_factory):
    with opened(write_project(tmp_path_factory.mktemp("shop"), FILES)) as wb:
        yield wb


@pytest.fixture
def terminal(wb):
    with tempfile.TemporaryDirectory() as temporary:  # A socket's path must be short.
        terminal = Terminal(wb.project.root, temporary)
        yield terminal
        terminal.shell.close(force=True)
        wait_until(lambda: not terminal.helpers())


def slow_queries(wb):
    return wb.warehouse.fetch_value(
        "select count() from system.processes where query like '%number > ' || '0%'"
    )


def test_one_process_serves_a_terminal_and_sees_every_change(wb, terminal):
    root = wb.project.root
    assert "1 success" in terminal.run("workbench dbt run -s answer | cat")[1]
    [first] = terminal.helpers()

    (root / "models/added.sql").write_text("select 40 + 2 as x")
    code, printed = terminal.run("workbench dbt run -s added")
    assert code == 0 and "1 success" in printed
    assert "model.shop.added" in json.loads((root / "target/manifest.json").read_text())["nodes"]
    assert terminal.run("workbench preview added | grep 42 > found.txt") == (0, "")
    assert "42" in (root / "found.txt").read_text()
    code, printed = terminal.run("workbench preview adedd > /dev/null")
    assert code == 1 and "Did you mean added" in printed
    wb.dbt("run -s answer")
    printed = terminal.run("workbench timings")[1]
    assert "answer" in printed and "added" not in printed
    assert terminal.run('x=$(workbench dbt ls -s added); test "$x" = shop.added')[0] == 0
    assert terminal.helpers() == {first}

    assert "select 7 as x" in terminal.run("ANSWER=7 workbench compile answer")[1]
    assert "Stopped" in terminal.run("ANSWER=7 workbench stop")[1]
    wait_until(lambda: not terminal.helpers())


def test_a_second_command_does_not_wait_and_an_interrupt_reaches_the_query(wb, terminal):
    terminal.run("workbench show slow &")
    wait_until(lambda: slow_queries(wb), 240)
    assert "select 1 as x" in terminal.run("workbench compile answer")[1]

    terminal.run("kill -9 %1")
    wait_until(lambda: not slow_queries(wb))

    terminal.shell.sendline("for _ in 1 2; do workbench show slow; done")
    wait_until(lambda: slow_queries(wb), 240)
    terminal.shell.sendintr()
    assert terminal.finish()[0] == 130
    wait_until(lambda: not slow_queries(wb))


def test_scripts_and_folders_that_others_can_enter_get_no_background_process(wb, terminal):
    script = run_command(
        "workbench", "env", cwd=wb.project.root, env={"TMPDIR": terminal.temporary}
    )
    assert script.returncode == 0
    assert terminal.run("WORKBENCH_WARM=0 workbench env > /dev/null") == (0, "")
    directory = Path(terminal.temporary, f"workbench-{os.getuid()}")
    directory.mkdir()
    directory.chmod(0o777)
    assert terminal.run("workbench env > /dev/null") == (0, "")
    assert not terminal.helpers()


def test_rows_in_a_pipe_are_the_same_warm_and_cold(terminal):
    rows = "select 0.00000998 as price, repeat('wide', 40) as text from numbers(5000)"
    show = f'workbench show --limit -1 --inline "{rows}" | head -2'
    warm, cold = (terminal.run(f"WORKBENCH_WARM={n} {show}")[1] for n in (1, 0))
    assert warm == cold
    assert [line.split() for line in warm.splitlines()] == [
        ["price", "text"],
        ["0", "0.00000998", "wide" * 40],
    ]
