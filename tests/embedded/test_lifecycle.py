import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.embedded.clients import error_code, run_sql
from tests.support import REPO, wait_until
from workbench import WorkbenchError, embedded

PRELUDE = """
import sys
from pathlib import Path
from workbench import WorkbenchError
from workbench import embedded
directory = Path(sys.argv[1])
"""


def start_script(code, directory, *prefix, **options):
    command = [*prefix, sys.executable, "-c", PRELUDE + textwrap.dedent(code), directory]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def insert_value(directory, n=1):
    run_sql(directory, "create table if not exists kept (n Int8) order by n")
    run_sql(directory, f"insert into kept values ({n})")


def fetch_sum(directory):
    return int(run_sql(directory, "select sum(n) from kept"))


def test_importing_is_light(directory):
    code = "print({'chdb', 'aiohttp', 'pandas', 'pyarrow'} & set(sys.modules))"
    assert start_script(code, directory).communicate()[0] == "set()\n"


def test_data_port_and_password_outlast_a_stop_and_a_kill(directory):
    assert embedded.get_status(directory) is None
    assert not embedded.stop_server(directory)
    assert not list(directory.iterdir())
    address = embedded.ensure_running(directory)
    insert_value(directory)
    assert embedded.get_status(directory).port == address.port
    recorded = json.loads((directory / ".workbench/format.json").read_text())
    assert recorded["engine"] == run_sql(directory, "select version()")
    assert embedded.stop_server(directory)
    assert embedded.get_status(directory) is None

    insert_value(directory)
    os.kill(embedded.get_status(directory).pid, signal.SIGKILL)
    wait_until(lambda: not embedded.get_status(directory))
    assert embedded.ensure_running(directory) == address
    assert fetch_sum(directory) == 2


def test_simultaneous_starts_share_one_process(directory):
    code = (
        "input(); print(embedded.ensure_running(directory).port, "
        "embedded.get_status(directory).pid)"
    )
    starters = [start_script(code, directory, stdin=subprocess.PIPE) for _ in range(6)]
    for starter in starters:
        print(file=starter.stdin, flush=True)
    status = wait_until(lambda: embedded.get_status(directory))
    assert {starter.communicate()[0] for starter in starters} == {f"{status.port} {status.pid}\n"}


def test_it_survives_its_starter(directory):
    code = "embedded.ensure_running(directory); print(flush=True); input()"
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
    starter = start_script(code, directory, **options)
    starter.stdout.readline()
    pid = embedded.get_status(directory).pid
    assert not psutil.Process(starter.pid).children(recursive=True)
    os.killpg(starter.pid, signal.SIGINT)
    starter.communicate()
    assert run_sql(directory, "select 1") == "1"
    assert embedded.get_status(directory).pid == pid


def test_it_works_in_utc_whatever_the_hosts_zone(directory, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    sql = "select timezone(), toUnixTimestamp(toStartOfDay(toDateTime(90000)))"
    assert run_sql(directory, sql) == "UTC\t86400"


def test_it_exits_when_idle_but_not_while_busy(directory, monkeypatch):
    monkeypatch.setenv("WORKBENCH_IDLE_SECONDS", "2")
    assert run_sql(directory, "select sleep(3)") == "0"
    wait_until(lambda: not embedded.get_status(directory))


def test_it_exits_when_its_directory_is_deleted(directory):
    embedded.ensure_running(directory)
    pid = embedded.get_status(directory).pid
    shutil.rmtree(directory)
    wait_until(lambda: has_ended(pid))
    assert not directory.exists()


def test_a_copy_has_its_own_warehouse_and_a_move_keeps_the_data(directory):
    insert_value(directory)
    original = embedded.ensure_running(directory)
    copy, moved = (
        directory.with_name("copy"),
        directory.with_name('it\'s "Ünï 日本" a?b&c=d#{e}*%20'),
    )
    shutil.copytree(directory, copy, symlinks=True)
    try:
        insert_value(copy, 10)
        assert embedded.ensure_running(copy).port != original.port
        assert embedded.ensure_running(copy).password != original.password
        assert (fetch_sum(directory), fetch_sum(copy)) == (1, 11)
        copy.rename(moved)  # while it runs
        run_sql(moved, "insert into kept format CSV\n100")
        assert fetch_sum(moved) == 111
        assert not copy.exists()
    finally:
        embedded.stop_server(copy)
        embedded.stop_server(moved)


def through_zip(directory, copy):
    shutil.unpack_archive(shutil.make_archive(f"{copy}_packed", "zip", directory), copy)


@pytest.mark.parametrize("copier", [shutil.copytree, through_zip])
def test_a_copy_that_keeps_no_links_opens(directory, copier):
    insert_value(directory)
    run_sql(directory, "create database `a b`")
    run_sql(directory, "create table `a b`.`t é` order by n as select 5 as n")
    embedded.stop_server(directory)
    copier(directory, copy := directory.with_name("copy"))
    try:
        insert_value(copy, 10)
        assert (fetch_sum(copy), run_sql(copy, "select n from `a b`.`t é`")) == (11, "5")
        run_sql(copy, "drop database `a b` sync")
        assert not list(copy.rglob("a%20b*"))
    finally:
        embedded.stop_server(copy)


def test_a_damaged_data_file_is_told_of_once(directory):
    run_sql(
        directory, "create table kept (n Int8) partition by n order by n"
    )  # so that none is merged
    insert_value(directory)
    insert_value(directory, 10)
    embedded.stop_server(directory)
    os.truncate(next(directory.glob(".workbench/data/store/*/*/10_*/data.bin")), 3)
    with pytest.raises(WorkbenchError, match=r"Rows may be missing from default\.kept"):
        embedded.ensure_running(directory)
    assert "default.kept" in (directory / ".workbench/warehouse.log").read_text()
    assert fetch_sum(directory) == 1
    embedded.stop_server(directory)
    assert fetch_sum(directory) == 1


@pytest.mark.parametrize("damage", [b"", b"\xff{", b'{"port": "x", "format": null}', None])
def test_damaged_state_files_are_mended(directory, damage):
    def spoil():
        for name in ("address.json", "warehouse.pid", "format.json"):
            path = directory / ".workbench" / name
            path.unlink() if damage is None else path.write_bytes(damage)

    insert_value(directory)
    address = embedded.ensure_running(directory)
    spoil()
    assert embedded.ensure_running(directory) == address
    embedded.stop_server(directory)
    (directory / ".workbench" / "format.json").touch()
    spoil()
    assert fetch_sum(directory) == 1


def test_a_stale_pid_is_never_signalled(directory):
    (directory / ".workbench").mkdir()
    (directory / ".workbench" / "warehouse.pid").write_text(str(os.getpid()))
    assert not embedded.stop_server(directory)
    assert run_sql(directory, "select 1") == "1"


def test_a_taken_port_means_a_new_port_and_password(directory):
    old = embedded.ensure_running(directory)
    embedded.stop_server(directory)
    with socket.create_server((old.host, old.port)):
        new = embedded.ensure_running(directory)
    assert new.port != old.port
    assert new.password != old.password


@pytest.mark.parametrize("newer", [{"format": 99}, {"format": 1, "engine": "99.1.1.1"}])
def test_data_from_a_newer_version_is_refused_untouched(directory, newer):
    shared_project = directory / ".workbench"
    shared_project.mkdir()
    (shared_project / "format.json").write_text(json.dumps(newer))
    with pytest.raises(WorkbenchError, match=r"written with \w+ 99.*Upgrade"):
        embedded.ensure_running(directory)
    assert [(f.name, json.loads(f.read_text())) for f in shared_project.iterdir()] == [
        ("format.json", newer)
    ]


def test_the_password_stays_in_its_file(directory):
    address = embedded.ensure_running(directory)
    assert error_code(directory, "select nonsense", password=address.password) == 47
    process = psutil.Process(embedded.get_status(directory).pid)
    assert address.password not in f"{address} {process.cmdline()} {process.environ()}"
    assert {c.laddr.ip for c in process.net_connections()} == {"127.0.0.1"}
    embedded.stop_server(directory)
    files = (path for path in directory.rglob("*") if path.is_file())
    [holder] = [path for path in files if address.password.encode() in path.read_bytes()]
    assert (holder.name, holder.stat().st_mode & 0o777) == ("address.json", 0o600)
    assert (directory / ".workbench" / ".gitignore").read_text() == "*\n"


def on_small_disk(code, directory):
    """Run a script with a disk of 20 MB, which only it can see, mounted on the directory."""
    mount = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=20m disk "$0" && exec "$@"',
        directory,
    ]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("cannot mount a disk here")
    prelude = f"""
        import atexit, contextlib, os, subprocess
        sys.path.append({str(REPO)!r})
        from tests.embedded.clients import run_sql, post_request
        atexit.register(embedded.stop_server, directory)
        def try_to_start():
            try:
                embedded.ensure_running(directory)
            except WorkbenchError as error:
                print(error)
    """
    return start_script(
        textwrap.dedent(prelude) + textwrap.dedent(code), directory, *mount
    ).communicate()[0]


def test_a_full_disk_loses_nothing(directory):
    code = r"""
        def fill():
            with contextlib.suppress(OSError):
                (directory / "filler").write_bytes(bytes(30 << 20))
        fill()
        try_to_start()
        (directory / "filler").unlink()
        run_sql(directory, "create table kept order by n as select 1 as n")
        fill()
        for statement in (
            *("insert into kept values (2)", "insert into kept format CSV\n2"),
            *("alter table kept add column m Int8", "create database lost"),
        ):
            refused = post_request(directory, statement)
            print(b"space" in refused.data, run_sql(directory, "select * from kept"))
        embedded.stop_server(directory)
        fill()
        try_to_start()
        (directory / "filler").unlink()
        run_sql(directory, "insert into kept values (4)")
        print(run_sql(directory, "select sum(n) from kept"))
    """
    first, *inserts, last = on_small_disk(code, directory).splitlines()
    assert "No space left on device. Free some space." in first
    assert inserts[:4] == ["True 1"] * 4
    assert all("space" in line for line in inserts[4:])
    assert last == "5"


def test_a_statement_that_fills_the_disk_fails_and_a_drop_makes_room(directory):
    code = """
        run_sql(directory, "create table log (n UInt64) engine = Log")
        print(post_request(directory, "insert into log select rand64() from numbers(4000000)").data)
        run_sql(directory, "drop table log sync")
        print(post_request(directory, "create table kept order by n as select 1 as n").status)
    """
    refused, status = on_small_disk(code, directory).splitlines()
    assert "The disk filled up during this statement" in refused
    assert status == "200"


def test_an_empty_definition_is_named_and_the_rest_opens_without_it(directory):
    insert_value(directory)
    run_sql(directory, "create view lost as select 1")
    embedded.stop_server(directory)
    [definition] = directory.glob(".workbench/data/store/*/*/lost.sql")
    definition.write_text("")
    with pytest.raises(WorkbenchError, match=r"lost\.sql was written, and it is empty. Delete"):
        embedded.ensure_running(directory)
    definition.unlink()
    assert fetch_sum(directory) == 1


def test_a_read_only_directory_is_named(directory):
    code = """
        run_sql(directory, "select 1")
        embedded.stop_server(directory)
        remount = ["mount", "-o", "remount,ro", directory]
        while subprocess.run(remount, capture_output=True).returncode:
            pass  # until the process has closed its files
        try_to_start()
    """
    output = on_small_disk(code, directory)
    assert f"{directory}/.workbench. Read-only file system. Make the directory writable." in output
