"""Commands that change directory or read no manifest: stock dbt runs them in its own process."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench.clickhouse.connection import is_loopback
from workbench.dbt_runtime.environment import get_process_environment
from workbench.dbt_runtime.messages import translate_errors
from workbench.dbt_runtime.results import Result
from workbench.dbt_runtime.session import Session
from workbench.dbt_runtime.target import list_profile_files

_PASSWORD = "DBT_ENV_SECRET_WORKBENCH_PASSWORD"
_FRAMES = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)+")


def run_in_subprocess(session: Session, command: str, words: Sequence[str]) -> Result:
    started, options = time.perf_counter(), session.options
    target = None
    environment = get_process_environment() | {"DO_NOT_TRACK": "1", "DBT_USE_COLORS": "false"}
    if command == "debug":  # The others need no profile.
        session.refresh_target()
        target = session.target
        with session.activate_globals(session.get_flags(["parse"])), translate_errors(session.root):
            credentials: Any = (
                target.build_dbt_profile().credentials
            )  # dbt would quote a bad password
        if is_loopback(credentials.host):  # A proxy cannot reach it, and must not see the password.
            environment["no_proxy"] = credentials.host
    flags = [
        word for name, word in options.to_flags().items() if name in ("target", "vars", "profile")
    ]
    with session.activate_globals():
        found = [file for file in list_profile_files(session.root, options) if file.exists()]
    with tempfile.TemporaryDirectory() as directory:
        environment["DBT_ENGINE_PROJECT_DIR"] = str(session.root)
        environment["DBT_ENGINE_PROFILES_DIR"] = directory
        if target and target.is_embedded:
            output = target.get_output()
            environment[_PASSWORD] = output["password"]
            output["password"] = f"{{{{ env_var('{_PASSWORD}') }}}}"
            profile = {"target": target.name, "outputs": {target.name: output}}
            Path(directory, "profiles.yml").write_text(json.dumps({target.profile_name: profile}))
        elif found:
            environment["DBT_ENGINE_PROFILES_DIR"] = str(found[0].parent)
        process = subprocess.run(
            [
                sys.executable,
                "-c",
                "from dbt.cli.main import cli; cli(prog_name='dbt')",
                *words,
                *flags,
            ],
            cwd=session.root,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    result = Result(command, target.name if target else "", seconds=time.perf_counter() - started)
    if process.returncode:
        result.add_error(_FRAMES.sub("", process.stdout).rstrip())
    else:
        result.output.append(process.stdout.rstrip())
    return result
