"""Helpers that several test folders share."""

import os
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml

from tests.server.gateway import PREFIX, Server, gateway
from workbench import Workbench, embedded
from workbench.scaffold import copy_template as copy_directory  # noqa: F401

REPO = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
# As where JupyterLab is not installed: with it, jsonschema takes seconds longer to import.
_STOCK_DBT = [
    sys.executable,
    "-c",
    "import sys; sys.modules['rfc3987_syntax'] = None; from dbt.cli.main import cli; cli()",
]

# Test modules name databases as they are imported, which can be before pytest reads its options.
SERVER = Server(os.environ) if "--server" in sys.argv else None
TARGET = "server" if SERVER else "embedded"


def db(name):
    """What a test must call its database `name`, so that it is its own on a server too."""
    return PREFIX + name if SERVER else name


def recording(name):
    """A public recording that is not ours to redistribute. Skips the test without it."""
    path = REPO.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not here")
    return path


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return root


def write_project(root, files):
    """A dbt project called `shop`, with no profile unless `files` has one."""
    return write_files(root, {"dbt_project.yml": "name: shop\nprofile: shop\n", **files})


@contextmanager
def empty_warehouse(root):
    """Yields a function that gives the dbt output for a warehouse with no tables of ours."""
    try:
        if SERVER:
            with gateway(SERVER) as output:
                yield output.copy
        else:
            yield lambda: asdict(embedded.ensure_running(root))
    finally:
        embedded.stop_server(root)


@contextmanager
def opened(root, **options):
    """A Workbench on an empty warehouse, whose target is TARGET unless it brings its own."""
    wb = Workbench(root, **options)
    root = wb.project.root
    with ExitStack() as stack:
        stack.callback(embedded.stop_server, root)
        if SERVER and _is_for_server(root, options):
            _add_profile(root, stack.enter_context(gateway(SERVER)))
        yield wb


def _is_for_server(root, options):
    """Not a project that chooses its own target, or that comes with embedded data."""
    profiles = root / "profiles.yml"
    by_default = not profiles.exists() or "target: embedded" in profiles.read_text()
    chosen = options.keys() & {"target", "profiles_dir"}
    return by_default and not chosen and not (root / ".workbench").exists()


def _add_profile(root, output):
    """Make `output` the default target, and give `dbt/` its prefix."""
    project_file, profiles_file = root / "dbt_project.yml", root / "profiles.yml"
    project = yaml.safe_load(project_file.read_text())
    name = project.get("profile") or project["name"]
    original = profiles_file.read_text() if profiles_file.exists() else f"{name}: {{outputs: {{}}}}"
    profiles = yaml.safe_load(original)
    profiles[name]["target"] = TARGET
    profiles[name]["outputs"][TARGET] = output
    if name == "analytics":
        output["schema"] = db("analytics")
        project.setdefault("vars", {})["prefix"] = PREFIX
        project_file.write_text(yaml.safe_dump(project))
    profiles_file.write_text(yaml.safe_dump(profiles))


def run_command(program, *words, cwd, env=None):
    """Run `workbench` or stock `dbt` as a user would."""
    return subprocess.run(
        [*(_STOCK_DBT if program == "dbt" else [BIN / program]), *map(str, words)],
        cwd=cwd,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )


def stock_environment(root):
    """What `workbench env` exports."""
    address = embedded.ensure_running(root)
    return {
        "WORKBENCH_PORT": str(address.port),
        "DBT_ENV_SECRET_WORKBENCH_PASSWORD": address.password,
    }


def prod_environment(root):
    """Points the `prod` target of `dbt/` at another project's warehouse, as if at a server."""
    return prod_variables(asdict(embedded.ensure_running(root)))


def prod_variables(output):
    """Points the `prod` target of `dbt/` where a dbt output on loopback points."""
    return {
        "CLICKHOUSE_HOST": output["host"],
        "CLICKHOUSE_PORT": str(output["port"]),
        "CLICKHOUSE_SECURE": "false",
        "CLICKHOUSE_CLUSTER": output.get("cluster", ""),
        "DBT_ENV_SECRET_CLICKHOUSE_PASSWORD": output["password"],
        "WORKBENCH_DATABASE": output.get("workbench_database", "workbench"),
    }


@contextmanager
def stand_in(root):
    """Yields the WORKBENCH_TEST_* variables of an embedded warehouse that plays a server."""
    address = embedded.ensure_running(root)
    named = {"HOST": address.host, "PORT": address.port, "PASSWORD": address.password, "SECURE": 0}
    try:
        yield {f"WORKBENCH_TEST_{name}": str(value) for name, value in named.items()}
    finally:
        embedded.stop_server(root)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Kernel:
    """A real IPython kernel."""

    def __init__(self, cwd, env=None):
        from jupyter_client.manager import start_new_kernel

        environment = os.environ | (env or {})
        self.manager, self.client = start_new_kernel(180, cwd=str(cwd), env=environment)

    def send(self, code):
        return self.client.execute(code)

    def collect(self, request):
        """The outputs of a cell that was sent, as nbformat writes them."""
        outputs = []
        while True:
            message = self.client.get_iopub_msg(timeout=300)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind == "status" and content["execution_state"] == "idle":
                return outputs
            if "<progress" in content.get("data", {}).get("text/html", "")[:20]:
                continue
            if kind in ("stream", "display_data", "execute_result", "error"):
                outputs.append({"output_type": kind, **content})

    def outputs(self, code):
        return self.collect(self.send(code))

    def run(self, code):
        """A cell's plain text. Fails the test if the cell fails."""
        outputs = self.outputs(code)
        errors = ["\n".join(o["traceback"]) for o in outputs if o["output_type"] == "error"]
        assert not errors, f"{code}\n{errors[0]}"
        return "".join(o.get("text") or o["data"].get("text/plain", "") for o in outputs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel()


@contextmanager
def jupyterlab(cwd, home):
    """`workbench lab` on loopback. Yields its address, token included."""
    import json

    directories = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")
    flags = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
    ]
    offline = [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    server = subprocess.Popen(
        [BIN / "workbench", "lab", *flags, *offline],
        cwd=cwd,
        env=os.environ | dict.fromkeys(directories, str(home)),
        stderr=subprocess.DEVNULL,
    )
    try:
        found = wait_until(
            lambda: [f for f in home.glob("jpserver-*.json") if f.stat().st_size], 180
        )
        info = json.loads(found[0].read_text())
        yield f"{info['url']}?token={info['token']}"
    finally:
        server.terminate()
        server.wait()
