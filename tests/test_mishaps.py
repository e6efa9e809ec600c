"""Bad luck and odd surroundings, met through the command line and a real kernel."""

import json
import shutil
import socket
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.support import (
    Kernel,
    copy_directory,
    opened,
    prod_environment,
    run_command,
    wait_until,
    write_files,
    write_project,
)
from workbench import WorkbenchError, embedded, market
from workbench.streaming.lock import write_lock

pytestmark = pytest.mark.embedded("the mishaps befall the embedded warehouse, or it plays a server")

MARKUP = "<img src=x onerror=alert(1)>"
# Our own modules see what Windows would show them. Libraries still see this system.
AS_ON_WINDOWS = """
    import builtins, os, signal, sys

    class Changed:
        def __init__(self, module, without="", **changes):
            vars(self).update(changes, _module=module, _without=without.split())

        def __getattr__(self, name):
            if name in self._without:
                raise AttributeError(f"Windows has no {name}")
            return getattr(self._module, name)

    CHANGED = {
        "sys": Changed(sys, platform="win32"),
        "os": Changed(os, "fork getuid geteuid killpg pread setsid statvfs sysconf", name="nt"),
        "signal": Changed(signal, "SIGALRM SIGHUP SIGKILL SIGSTOP SIGUSR1 alarm setitimer"),
    }
    real_import = builtins.__import__

    def limited_import(name, globals=None, *rest, **named):
        if (globals or {}).get("__name__", "").startswith("workbench"):
            if name in ("fcntl", "grp", "pwd", "resource", "termios"):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            if name in CHANGED:
                return CHANGED[name]
        return real_import(name, globals, *rest, **named)

    builtins.__import__ = limited_import
    sys.modules["chdb"] = None
"""
WITHOUT_CHDB = "import sys; sys.modules['chdb'] = None"


def surroundings(startup, tmp_path):
    """Variables with which every new Python process runs `startup` first."""
    return {"PYTHONPATH": str(write_files(tmp_path / "site", {"sitecustomize.py": startup}))}


def test_without_chdb_or_posix_a_server_still_works(trading, tmp_path):
    root = copy_directory("dbt", tmp_path)
    write_files(root, {"people.csv": "id,name\n1,Zoë\n"})
    env = surroundings(AS_ON_WINDOWS, tmp_path) | prod_environment(trading.project.root)
    with Kernel(root, env) as kernel:
        kernel.run("%load_ext workbench\n%dbt open --target prod\n%dbt run -s +vwap_5_minute")
        kernel.run("%dbt feed simulate --trades 500 --target prod")
        kernel.run("%dbt run -s stg_coinbase__trades+ --full-refresh")
        assert kernel.run("mart = %dbt preview vwap_5_minute\nint(mart.num_trades.sum())") == "500"
        assert kernel.run("layers = %dbt reconcile\nbool(layers.ok.all())") == "True"
        kernel.run("%dbt load people.csv --into raw.people")
        assert "Zoë" in kernel.run("%%dbt model names\nselect name from raw.people")
        kernel.run("%dbt feed simulate --rate 50 --target prod")
        assert "prod" in kernel.run("%dbt status")
        kernel.run("%dbt feed stop")


@pytest.mark.parametrize("startup", [AS_ON_WINDOWS, WITHOUT_CHDB], ids=["windows", "no-chdb"])
def test_without_chdb_the_embedded_target_says_to_use_a_server(startup, tmp_path):
    root, env = copy_directory("dbt", tmp_path), surroundings(startup, tmp_path)
    refused = run_command("workbench", "dbt", "seed", cwd=root, env=env)
    assert refused.returncode == 1
    assert "chDB" in refused.stderr and "ClickHouse server" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert "not running" in run_command("workbench", "stop", cwd=root, env=env).stdout


def test_an_odd_path_and_odd_text_behind_a_proxy(tmp_path):
    home = tmp_path / 'it\'s "my" проект 日本 $HOME `x` {{ 1 }} <b>&%20#?[1]*'
    assert run_command("workbench", "init", home, cwd=tmp_path).returncode == 0
    text = f"a'b`c {{{{ 7*7 }}}} {{x:String}} %s {MARKUP}"
    described = {"models": [{"name": "odd", "description": MARKUP}]}
    write_files(home, {"notebooks/d é.csv": f"id,{text}\n1,{text}\n"})
    write_files(home, {"dbt/models/odd.yml": json.dumps(described)})
    showing_markup = [
        "%dbt load 'd é.csv' --into raw.odd",
        "%%dbt model odd\n{{ config(materialized='table') }} select * from raw.odd",
        *(f"%dbt {verb} odd" for verb in ("preview", "show", "describe", "find")),
        "%%dbt model odd --no-build\nselect * from raw.odd where id = 0",
        "%dbt diff odd",
    ]
    with socket.create_server(("127.0.0.1", 0)) as proxy, opened(home) as wb:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        env = dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy", "ALL_PROXY"), address)
        with Kernel(home / "notebooks", env | {"no_proxy": "", "NO_PROXY": ""}) as kernel:
            kernel.run("%load_ext workbench\n%dbt seed\n%dbt feed simulate --trades 10")
            assert "All checks passed" in kernel.run("%dbt debug")
            for cell in showing_markup:
                outputs = kernel.outputs(cell)
                assert "error" not in [output["output_type"] for output in outputs], outputs
                page = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
                assert MARKUP not in page
                assert "&lt;img" in page or "--no-build" in cell
        assert wb.preview("odd").to_dict("records") == [{"id": 1, text: text}]
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_copied_and_a_moved_project_read_their_own_files(tmp_path):
    """dbt's saved parse holds the path of the folder that it was made in."""
    first, copy, moved = tmp_path / "first", tmp_path / "copy", tmp_path / "moved"
    write_project(first, {"seeds/people.csv": "name\nAda\n"})
    with opened(first) as original:
        assert run_command("workbench", "dbt", "seed", cwd=first).returncode == 0
        embedded.stop_server(first)
        shutil.copytree(first, copy, symlinks=True)
        write_files(first, {"seeds/people.csv": "name\nnever loaded\n"})
        assert original.preview("people").name.tolist() == ["Ada"]
        with opened(copy) as copied:
            copied.dbt("seed")
            assert copied.preview("people").name.tolist() == ["Ada"]
            copied.sql("insert into {{ ref('people') }} values ('Bo')")
        assert original.preview("people").name.tolist() == ["Ada"]
    with opened(copy.rename(moved)) as wb:
        assert sorted(wb.preview("people").name) == ["Ada", "Bo"]
        wb.dbt("seed")


def test_a_copy_made_under_a_feed_says_so_and_can_be_repaired(trading, tmp_path):
    trading.dbt("run -s +vwap_5_minute")
    feed = market.simulate(trading, rate=500, seed=1)
    try:
        wait_until(lambda: feed.loaded)
        # As if the copy had reached the middle layer last.
        with write_lock(trading.warehouse, feed.store.relation):
            warehouse = psutil.Process(embedded.get_status(trading.project.root).pid)
            trading.sql("truncate table {{ ref('int_trades_per_minute') }}")
            warehouse.suspend()
            try:
                shutil.copytree(trading.project.root, tmp_path / "copy", symlinks=True)
            finally:
                warehouse.resume()
    finally:
        feed.stop()
    with opened(tmp_path / "copy") as copy:
        with pytest.raises(WorkbenchError, match="while a feed was writing"):
            copy.preview("vwap_5_minute")
        assert copy.status().feeds == []
        copy.reconcile(repair=True)
        raw = copy.preview("coinbase.coinbase_ticker", limit=None)
        assert copy.preview("vwap_5_minute").num_trades.sum() == len(raw) > 0


def test_a_command_that_stock_dbt_runs_fails_without_a_traceback(tmp_path):
    write_project(tmp_path, {"logs/dbt.log/in_the_way": ""})
    failed = run_command("workbench", "dbt", "deps", cwd=tmp_path)
    assert "logs/dbt.log" in failed.stderr
    assert "Traceback" not in failed.stderr and ".py" not in failed.stderr


def test_a_password_typed_into_a_profile_shows_nowhere(trading, tmp_path):
    address = embedded.ensure_running(trading.project.root)
    right, wrong = address.password, "not" + address.password[::-1]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        up = {"type": "clickhouse", "driver": "http", "host": address.host, "port": address.port}
        outputs = {
            "up": up | {"password": right},
            "refusing": up | {"password": wrong},
            "down": up | {"password": right, "port": closed.getsockname()[1]},
            "mistyped": up | {"password": right, "threads": "many"},
            "numeric": up | {"password": 98765432109},
        }
        profile = json.dumps({"shop": {"target": "up", "outputs": outputs}}, indent=1)
        write_project(tmp_path, {"profiles.yml": profile, "models/one.sql": "select 1 as n"})
        with Kernel(tmp_path) as kernel:
            kernel.run("%load_ext workbench")
            shown = {
                target: [
                    kernel.outputs(f"%dbt {line} --target {target}")
                    for line in ("run --debug", "debug", "status", "preview one")
                ]
                for target in outputs
            }
            shown["docs"] = kernel.run("%dbt docs generate")
            listed = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
            write_files(tmp_path, {"profiles.yml": profile.replace(f'{right}"', f'{right}" ]')})
            shown["broken"] = kernel.outputs("%dbt run")
    assert "1 success" in str(shown["up"]) and "password" in str(shown["refusing"][-1])
    assert "profiles.yml" in str(shown["broken"])
    (only_output,) = shown["down"][-1]
    assert "Cannot reach ClickHouse" in only_output["evalue"]
    written = {
        path: path.read_bytes()
        for path in tmp_path.rglob("*")
        if path.is_file() and path.name != "profiles.yml"
    }
    assert tmp_path / "logs/dbt.log" in written
    for place, content in (shown | written | {"the process list": listed}).items():
        assert not [word for word in (right, wrong, "98765432109") if word in str(content)], place


ON_A_FULL_DISK = """
    import contextlib, pathlib
    from workbench import Workbench, WorkbenchError
    from workbench import embedded

    root, filler = pathlib.Path.cwd(), pathlib.Path("filler")
    (root / "dbt_project.yml").write_text("name: shop\\nprofile: shop")
    wb = Workbench()
    try:
        wb.save_model("kept", "{{ config(materialized='table') }} select 1 as n")
        attempts = [
            lambda: wb.save_model("kept", "select 2 as n"),
            lambda: wb.dbt("run"),
            lambda: wb.sql("create database more"),
            lambda: wb.sql("create view more as select 1"),
            lambda: wb.sql("alter table kept add column m UInt8"),
        ]
        for attempt in attempts:
            with contextlib.suppress(OSError), filler.open("ab") as file:
                file.write(bytes(50 << 20))
            try:
                attempt()
            except WorkbenchError as error:
                print("space" in str(error))
        filler.unlink()
        embedded.stop_server(root)
        print(wb.preview("kept").to_dict("records"), wb.show("kept").to_dict("records"))
    finally:
        embedded.stop_server(root)
"""


def test_a_build_on_a_full_disk_loses_nothing(tmp_path):
    """chDB itself reports success there, and leaves a table's definition empty."""
    mount = 'mount -t tmpfs -o size=40m disk "$0" && cd "$0" && exec "$@"'
    on_small_disk = ["unshare", "-rm", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("cannot mount a disk here")
    script = [sys.executable, "-c", textwrap.dedent(ON_A_FULL_DISK)]
    done = subprocess.run([*on_small_disk, *script], capture_output=True, text=True)
    assert done.stdout.splitlines() == [*["True"] * 5, "[{'n': 1}] [{'n': 1}]"], done.stderr
