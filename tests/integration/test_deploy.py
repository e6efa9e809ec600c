"""Each file in deploy/ passes its own validator, and its commands run against a server."""

import json
import os
import re
import secrets
import shutil
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import urllib3
import yaml

from tests.market.exchange import Exchange
from tests.support import BIN, REPO, copy_directory, prod_environment, run_command, wait_until
from workbench import market

pytestmark = pytest.mark.embedded("the embedded warehouse plays the server")

DEPLOY = REPO / "deploy"
TOOLS = REPO / ".tools/bin"
GRAFANA_MODELS = REPO / "tests/integration/grafana_models.py"
ARGO = """
import yaml
from hera.workflows.models import Workflow
given = yaml.safe_load(open('argo.yml'))
assert Workflow.model_validate(given).model_dump(by_alias=True, exclude_unset=True) == given
"""
AIRFLOW = """
from airflow_dag import dag
dag.validate()
assert (dag.timetable.expression, dag.timezone.name) == ('0 6 * * *', 'UTC')
print(dag.get_task('build').bash_command)
"""


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def tool(name, *words, home):
    done = subprocess.run(
        [TOOLS / name, *words],
        cwd=DEPLOY,
        env=os.environ | {"AIRFLOW_HOME": str(home), "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "words",
    [
        ("hadolint", "Dockerfile"),
        ("check-jsonschema", "--builtin-schema", "vendor.compose-spec", "compose.yml"),
        ("kubernetes-validate", "--strict", "job.yml"),
        ("python", "-c", ARGO),
        ("python", GRAFANA_MODELS, "grafana"),
    ],
    ids=["docker", "compose", "kubernetes", "argo", "grafana"],
)
def test_a_file_is_valid(words, tmp_path):
    tool(*words, home=tmp_path)


def test_grafana_s_models_notice_mistakes(tmp_path):
    folder = shutil.copytree(DEPLOY / "grafana", tmp_path / "grafana")
    mistakes = {
        ('"gridPos"', '"gridpos"'): "unknown key gridpos",
        ('"schemaVersion": 41', '"schemaVersion": "41"'): "schema_version cannot be '41'",
        ('"type": "table"', '"type": "tabel"'): "unknown panel tabel",
        ('"type": "log"', '"type": "ln"'): "type_val cannot be 'ln'",
        ("noDataState: Alerting", "noDataState: Firing"): "no_data_state cannot be 'Firing'",
        ("type: gt", "type: above"): "type_val cannot be 'above'",
    }
    for path in (folder / "dashboards/workbench.json", folder / "provisioning/alerting/watch.yml"):
        for right, wrong in mistakes:
            path.write_text(path.read_text().replace(right, wrong))
    with pytest.raises(AssertionError) as refusal:
        tool("python", GRAFANA_MODELS, folder, home=tmp_path)
    assert [fault for fault in mistakes.values() if fault not in str(refusal.value)] == []


def test_grafana_is_pointed_at_compose_s_clickhouse():
    services = read("compose.yml")["services"]
    (source,) = read("grafana/provisioning/datasources/clickhouse.yml")["datasources"]
    given, grafana = source["jsonData"], services["grafana"]["environment"]
    clickhouse = services[given["host"]]
    assert clickhouse["ports"][0].endswith(f":{given['port']}")
    assert clickhouse["environment"] == {
        "CLICKHOUSE_USER": given["username"],
        "CLICKHOUSE_PASSWORD": grafana[source["secureJsonData"]["password"].removeprefix("$")],
    }
    assert source["type"] == grafana["GF_PLUGINS_PREINSTALL_SYNC"]
    for panel in read("grafana/dashboards/workbench.json")["panels"]:
        assert panel["datasource"] == {"type": source["type"], "uid": source["uid"]}
    rule = read("grafana/provisioning/alerting/watch.yml")["groups"][0]["rules"][0]
    assert [query["datasourceUid"] for query in rule["data"]] == [source["uid"], "__expr__"]


@pytest.fixture(scope="module")
def server(trading):
    return prod_environment(trading.project.root)


@pytest.fixture(scope="module")
def container(tmp_path_factory, server, trading):
    """Runs a command as the image would, once compose's `build` has."""
    home = copy_directory("dbt", tmp_path_factory.mktemp("image")).parent

    def run(words):
        done = run_command("workbench", *words, cwd=home, env=server)
        assert done.returncode == 0, done.stdout + done.stderr
        assert server["DBT_ENV_SECRET_CLICKHOUSE_PASSWORD"] not in done.stdout + done.stderr
        assert not (home / "dbt/.workbench").exists()
        return done.stdout

    run(read("compose.yml")["services"]["build"]["command"])
    assert "unit_test." not in str(
        json.loads((home / "dbt/target/run_results.json").read_text())["results"]
    )
    market.simulate(trading, trades=2000, seed=1, start=datetime.now(UTC), span="1m")
    run.home = home
    return run


def test_the_job_builds_as_compose_does():
    (job,) = read("job.yml")["spec"]["template"]["spec"]["containers"]
    assert job["args"] == read("compose.yml")["services"]["build"]["command"]


def test_the_airflow_task_runs(container, server, tmp_path):
    command = tool("python", "-c", AIRFLOW, home=tmp_path).splitlines()[-1]
    worker = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "WORKBENCH_PROJECT": str(container.home / "dbt"),
    }
    done = subprocess.run(
        ["bash", "-c", command], env=os.environ | server | worker, capture_output=True
    )
    assert b"dbt build on prod" in done.stdout
    assert done.returncode == 0, done.stdout


def test_the_argo_workflow_builds_a_market(container, trading):
    values = {"market": "SIM-ETH-USD", "time_zone": "Asia/Tokyo"}
    words = read("argo.yml")["spec"]["templates"][0]["container"]["args"]
    expression = re.compile(r"\{\{=toJson\(workflow.parameters.(\w+)\)\}\}")
    container([expression.sub(lambda name: json.dumps(values[name[1]]), word) for word in words])
    built = trading.warehouse.fetch_rows(
        "select distinct product_id, time_zone from marts.vwap_daily_sim_eth_usd_asia_tokyo"
    )
    assert built == [tuple(values.values())]


@contextmanager
def running(*words, **options):
    with subprocess.Popen(words, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_nginx_serves_the_docs_page_and_nothing_beside_it(container, tmp_path):
    words = read("compose.yml")["services"]["generate-docs"]["command"]
    container([tmp_path / "site" if word == "/site" else word for word in words])
    page = (tmp_path / "site/static_index.html").read_bytes()
    assert b"model.analytics.vwap_5_minute" in page
    assert (tmp_path / "site/manifest.json").exists()

    nginx = shutil.which("nginx") or pytest.skip("nginx is not installed")
    site = (DEPLOY / "docs.nginx.conf").read_text().replace("root /site", "root site")
    site = site.replace("listen 80", "listen unix:http.sock")
    folders = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; error_log stderr; events {}\n"
        + "http { access_log off;"
        + "".join(f"{name}_temp_path temp;" for name in folders)
        + f"\n{site} }}"
    )
    with running(nginx, "-p", tmp_path, "-c", "nginx.conf", cwd=tmp_path):
        wait_until((tmp_path / "pid").exists)
        for path in ("/", "/manifest.json"):
            curl = ["curl", "-sf", "--noproxy", "*", "--unix-socket", "http.sock", f"docs{path}"]
            assert subprocess.check_output(curl, cwd=tmp_path) == page


def test_the_feed_stores_every_trade_and_ends_when_compose_stops_it(container, server, trading):
    words = read("compose.yml")["services"]["feed"]["command"]
    stored = "select sum(num_trades) from marts.vwap_5_minute where product_id not like 'SIM-%'"
    with (
        Exchange(["BTC-USD", "ETH-USD"]) as exchange,
        running(
            *(BIN / "workbench", *words, "--url", exchange.url),
            cwd=container.home,
            env=os.environ | server,
        ) as feed,
    ):
        for product in exchange.tape:
            exchange.trade(product)
        wait_until(lambda: trading.warehouse.fetch_rows(stored) == [(2,)], 180)
        exchange.rate = 200
        wait_until(lambda: len(exchange.tape["ETH-USD"]) > 20)
        exchange.pause()
        trades = sum(map(len, exchange.tape.values()))
        wait_until(lambda: trading.warehouse.fetch_rows(stored) == [(trades,)])
    assert feed.returncode == 0


def test_the_lab_asks_for_compose_s_token_and_does_not_log_it(container, tmp_path):
    words = json.loads((DEPLOY / "Dockerfile").read_text().rpartition("CMD")[2])
    words = [word.replace("0.0.0.0", "127.0.0.1") for word in words]
    token = secrets.token_hex()
    folders = dict.fromkeys(
        ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"), str(tmp_path)
    )
    with (
        (tmp_path / "log").open("w") as log,
        running(
            *(BIN / "workbench", *words, "--port=0", "--allow-root"),
            cwd=container.home,
            env=os.environ | folders | {"JUPYTER_TOKEN": token},
            stderr=log,
        ),
    ):
        address = r"(http://127.0.0.1:[1-9]\d*)/lab"
        url = wait_until(lambda: re.search(address, (tmp_path / "log").read_text()), 180)[1]
        listing = f"{url}/api/contents/dbt"
        until_it_listens = urllib3.Retry(600, backoff_factor=0.1, backoff_max=0.2)
        assert urllib3.request("GET", listing, retries=until_it_listens).status == 403
        allowed = urllib3.request("GET", listing, headers={"Authorization": f"token {token}"})
        assert b"dbt_project.yml" in allowed.data
    assert token not in (tmp_path / "log").read_text()


def test_grafana_s_queries_read_what_watch_wrote(container, trading):
    container([*read("compose.yml")["services"]["watch"]["command"], "--once"])
    rule = read("grafana/provisioning/alerting/watch.yml")["groups"][0]["rules"][0]
    failing = dict(trading.warehouse.fetch_rows(rule["data"][0]["model"]["rawSql"]))
    assert failing["assert_vwap_matches_trades"] == 0
    for panel in read("grafana/dashboards/workbench.json")["panels"]:
        sql = re.sub(r"\$__timeFilter\((\w+)\)", r"\1 > 0", panel["targets"][0]["rawSql"])
        assert trading.warehouse.fetch_rows(sql), panel["title"]


def test_the_streamlit_page_reads_the_mart(container, trading, monkeypatch):
    # Importing Streamlit sets this for good, and later tests' kernels would draw nothing.
    monkeypatch.setenv("MPLBACKEND", "Agg")
    from streamlit.testing.v1 import AppTest

    monkeypatch.chdir(trading.project.root)
    page = AppTest.from_file(DEPLOY / "streamlit_app.py", default_timeout=120).run()
    page.selectbox[0].select("SIM-ETH-USD").run()
    mart = trading.preview("vwap_5_minute", limit=None).query("product_id == 'SIM-ETH-USD'")
    assert sorted(page.dataframe[0].value.vwap) == sorted(mart.vwap)
