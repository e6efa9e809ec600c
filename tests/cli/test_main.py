"""The command line's exit codes and flag parsing."""

import signal
import subprocess

import click
import pytest

from tests.support import BIN, wait_until
from workbench.commands import VERBS, Interface, Invocation, Verb, load_verb, run_verb
from workbench.commands.invocation import pass_workbench
from workbench.dbt_runtime import Options


def test_an_interrupted_dbt_command_prints_its_result(make_project):
    sql = "{{ config(materialized='table') }} select count() as n from system.numbers where n0"
    wb = make_project({"models/endless.sql": sql.replace("n0", "not ignore('unending')")})
    running = "select count() from system.processes where query like '%''unendin_'')%'"
    process = subprocess.Popen(
        [BIN / "workbench", "dbt", "run"],
        cwd=wb.project.root,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        wait_until(lambda: wb.warehouse.fetch_value(running), 180)
    finally:
        process.send_signal(signal.SIGTERM)
        stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == 130
    assert ["cancelled", "endless"] in [line.split()[:2] for line in stdout.splitlines()]
    assert "`retry` runs the rest" in stderr


@pytest.mark.parametrize(
    ("line", "expected", "rest"),
    [
        ("run -t prod -s a", Options(target="prod"), "run -s a"),
        ("-tprod run -sstg", Options(target="prod"), "run -sstg"),
        ("run --no-defer --state=s --tar x", Options(defer=False, state="s"), "run --tar x"),
        ("load -- --target", Options(), "load -- --target"),
    ],
)
def test_shared_flags_are_taken_from_anywhere_and_other_words_are_kept(line, expected, rest):
    assert Options.extract_from(line.split()) == (expected, rest.split())


@pytest.mark.parametrize("interface", [Interface.TERMINAL, Interface.LINE_MAGIC])
def test_one_registration_adds_a_verb_to_both_interfaces(interface, monkeypatch, capsys):
    @click.command()
    @click.argument("name")
    @pass_workbench
    def echo_name(wb, name):
        """Return the name."""
        return wb, name

    monkeypatch.setattr("workbench.commands.echo_name", echo_name, raising=False)
    monkeypatch.setitem(VERBS, "echo", Verb("commands:echo_name"))
    invocation = Invocation(interface, open_workbench=lambda options: options.target)
    assert run_verb(["echo", "--target", "dev", "orders"], invocation) == ("dev", "orders")
    run_verb(["help"], invocation)
    assert "Return the name." in capsys.readouterr().out
    assert all(isinstance(load_verb(name), click.Command) for name in VERBS)
