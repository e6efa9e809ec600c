import os
import subprocess
import sys

import pytest

from tests.support import write_files
from workbench import WorkbenchError

REGION = {"models/region.sql": "select '{{ env_var('REGION', 'unset') }}' as region"}
FIRST_CALL = """
import os, sys
from workbench import Workbench

assert Workbench(sys.argv[1]).compile("region") == "select 'unset' as region"
assert "REGION" not in os.environ
"""


def test_values_stay_in_their_project(make_project):
    first, second = make_project(REGION | {".env": "REGION=eu"}), make_project(REGION)
    assert [wb.show("region").region[0] for wb in (first, second, first)] == ["eu", "unset", "eu"]
    assert "REGION" not in os.environ
    with first.project.pin_snapshot(), first.project._session.activate_globals():
        assert second.compile("region") == "select 'unset' as region"
    # Importing dbt loads the working directory's file.
    subprocess.run(
        [sys.executable, "-c", FIRST_CALL, second.project.root], cwd=first.project.root, check=True
    )


def test_a_deleted_file_and_the_process_environment_take_effect(make_project, monkeypatch):
    wb = make_project(REGION | {".env": "REGION=eu"})
    assert "'eu'" in wb.compile("region")
    monkeypatch.setenv("REGION", "us")
    assert "'us'" in wb.compile("region")
    assert os.environ["REGION"] == "us"
    monkeypatch.delenv("REGION")
    (wb.project.root / ".env").unlink()
    assert "'unset'" in wb.compile("region")


@pytest.mark.embedded("it names its own profile")
def test_the_file_chooses_the_profile_and_dbt_s_flags(make_project):
    profile = "shop: {outputs: {embedded: {schema: \"{{ env_var('SCHEMA') }}\"}}}"
    dotenv = "DBT_PROFILES_DIR=conf\nDBT_TARGET=embedded\nSCHEMA=mine\nDBT_TARGET_PATH=out"
    wb = make_project(REGION | {".env": dotenv, "conf/profiles.yml": profile})
    wb.dbt("run")
    assert wb.sql("select * from mine.region").region[0] == "unset"
    assert (wb.project.root / "out/run_results.json").exists()


def test_a_secret_reaches_no_output_or_log(make_project):
    wb = make_project({".env": "DBT_ENV_SECRET_TOKEN=hunter2", "models/one.sql": "select 1"})
    write_files(wb.project.root, {"models/one.sql": "{{ print('hunter2') }} select hunter2"})
    result = wb.dbt("run --debug --no-raise")
    with pytest.raises(WorkbenchError, match=r"\*{5}") as failure:
        wb.show("one")
    log = (wb.project.root / "logs/dbt.log").read_text()
    assert "*****" in str(result) and "*****" in log
    assert "hunter2" not in f"{result}{failure.value}{log}"

    write_files(wb.project.root, {"models/one.sql": "select {{ env_var('DBT_ENV_SECRET_TOKEN') }}"})
    with pytest.raises(WorkbenchError, match="Secret env vars are allowed only in profiles"):
        wb.compile("one")
