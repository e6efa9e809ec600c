"""Us and the peers, each doing the edit-run-look loop as well as its own docs allow."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import Timed

# What each peer's documentation offers for speed, short of skipping work that is asked for.
QUICK = ["--no-write-json", "--cache-selected-only", "--log-level-file=none", "--quiet"]


class Ours:
    def __init__(self, root: str) -> None:
        from workbench import Workbench

        self.wb = Workbench(root)

    def dbt(self, words: list[str], changed: list[str]) -> Any:
        if words[0] == "compile":
            return str(self.wb.compile(words[-1]))
        if words[0] == "show":
            return len(self.wb.show(words[-1], limit=5))
        result = self.wb.dbt(words)
        return sorted(result.output or [node.unique_id for node in result.nodes])

    def query(self, sql: str) -> float:
        return float(self.wb.sql(sql).iloc[0, 0])


class Runner:
    def __init__(self, root: str) -> None:
        os.chdir(root)

    def invoke(self, words: list[str], changed: list[str]) -> Any:
        from dbt.cli.main import dbtRunner

        return dbtRunner().invoke([*words, *QUICK])

    def dbt(self, words: list[str], changed: list[str]) -> Any:
        if words[0] in ("compile", "show"):
            words = [*words, "--indirect-selection=empty", "--no-populate-cache"]
        outcome = self.invoke(words, changed)
        assert outcome.success, outcome.exception or outcome.result
        if words[0] == "compile":
            return outcome.result[0].node.compiled_code
        if words[0] == "show":
            return len(outcome.result[0].agate_table)
        return sorted(
            (getattr(item, "node", None) and item.node.unique_id) or item for item in outcome.result
        )


class Interface(Runner):
    """dbt-core-interface, told which files changed."""

    def __init__(self, root: str) -> None:
        os.environ["DBT_PROFILES_DIR"] = root
        from dbt_core_interface import DbtProject

        super().__init__(root)
        self.project = DbtProject(project_dir=root, profiles_dir=root)

    def invoke(self, words: list[str], changed: list[str]) -> Any:
        self.project.parse_paths(*changed)
        return self.project.command(*words, *QUICK)

    def dbt(self, words: list[str], changed: list[str]) -> Any:
        if words[0] not in ("compile", "show"):
            return super().dbt(words, changed)
        self.project.parse_paths(*changed)
        sql = self.project.compile_node(self.project.ref(words[-1])).compiled_code
        if words[0] == "compile":
            return sql
        return len(self.project.execute_sql(f"{sql} limit 5", compile=False).table)

    def query(self, sql: str) -> float:
        return float(self.project.execute_sql(sql).table[0][0])


class CommandLine:
    """A new process for each command: stock `dbt`, or `workbench dbt`."""

    def __init__(self, root: str, program: str) -> None:
        self.root, self.words = root, [str(Path(sys.executable).with_name(program))]
        self.words += ["dbt"] if program == "workbench" else []
        self.flags = [] if program == "workbench" else QUICK

    def dbt(self, words: list[str], changed: list[str]) -> Any:
        command = [*self.words, *words, *self.flags]
        subprocess.run(command, cwd=self.root, check=True, capture_output=True)


class NewKernel:
    """A new kernel for each command, timed from its launch."""

    def __init__(self, root: str) -> None:
        self.root = root

    def dbt(self, words: list[str], changed: list[str]) -> Timed:
        from jupyter_client.manager import start_new_kernel

        started = time.perf_counter()
        manager, client = start_new_kernel(cwd=self.root, stderr=subprocess.DEVNULL)
        reply = client.execute_interactive(f"%load_ext workbench\n%dbt {' '.join(words)}")
        seconds = time.perf_counter() - started
        client.stop_channels()
        manager.shutdown_kernel()
        assert reply["content"]["status"] == "ok", reply
        return Timed(seconds, None)
