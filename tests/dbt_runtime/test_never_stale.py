"""After each random change, the warm project must equal a fresh stock dbt process."""

import json
import os
import random
import re
import shutil

import pytest

from tests.support import opened, run_command, stock_environment, write_project
from workbench import WorkbenchError

SEEDS = range(int(os.environ.get("STALENESS_SEEDS", "1")))

PROFILE = """
shop:
  target: {default}
  outputs:
    dev: &server
      type: clickhouse
      host: 127.0.0.1
      port: "{{{{ env_var('WORKBENCH_PORT') | as_number }}}}"
      password: "{{{{ env_var('DBT_ENV_SECRET_WORKBENCH_PASSWORD') }}}}"
      schema: "{{{{ env_var('OWNER') }}}}_{schema}"
      check_exchange: false
    other: {{<<: *server, schema: "{{{{ env_var('OWNER') }}}}_other"}}
"""
PROJECT = "name: shop\nprofile: shop\nflags: {allow_jinja_file_extensions: true}\n"
FILES = {
    "dbt_project.yml": PROJECT,
    "selectors.yml": """
        selectors:
          - {name: models, definition: "+top @base @suffixed"}
          - {name: extras, definition: {union: [{method: selector, value: models}, "fqn:*"]}}
    """,
    "functions/shift.sql": "x + 10",
    "functions/shift.yml": """
        functions:
          - {name: shift, arguments: [{name: x, data_type: Int64}], returns: {data_type: Int64}}
    """,
    "macros/suffixed.sql.jinja": "{% macro offset() %}1 + 10{% endmacro %}",
    "models/suffixed.sql.j2": """
        {{ config(materialized='table') }}
        select id, {{ function('shift') }}(id) + {{ offset() }} + 10 as v, 'a b' as text,
            '{{ env_var("REGION", "none") }}' as region
        from {{ ref('rates') }}
    """,
    "models/priced_v1.sql": "select id, rate + 10 as v from {{ ref('rates') }}",
    "models/priced.yml": """
        models:
          - {name: priced, versions: [{v: 1}], config: {latest_version_pointer: {enabled: true}}}
    """,
    "profiles.yml": PROFILE.format(default="dev", schema="dev"),
    "seeds/rates.csv": "id,rate\n1,10\n2,20\n",
    "macros/scale.sql": "{% macro scale(x) %}{{ x }} * 10{% endmacro %}",
    "models/base.sql": "select id, {{ scale('rate') }} + 10 as v from {{ ref('rates') }}",
    "models/inline.sql": """
        {{ config(materialized='ephemeral') }}
        select id, v + 10 as v from {{ ref('base') }}
    """,
    "models/middle.sql": """
        {{ config(materialized=var('kind', 'table'), alias=env_var('ALIAS', 'middle')) }}
        select id, v + 10 + {{ var('bonus', 0) }} as v from {{ ref('inline') }}
    """,
    # Stock dbt's graph has a disabled test after a full parse, and not after a partial one.
    "models/top.sql": """
        select id, v + 10 as v, '{{ target.name }}' as target,
            {{ graph.nodes.values() | selectattr('config.enabled') | list | length
                if execute else 0 }} as nodes
        from {{ ref('middle') }}
    """,
    "models/schema.yml": """
        models:
          - name: middle
            config: {tags: [t10]}
            columns: [{name: id, data_tests: [unique, not_null]}]
          - name: top
            columns:
              - name: id
                data_tests: [{relationships: {arguments: {to: "ref('sometimes')", field: id}}}]
    """,
}
pytestmark = pytest.mark.embedded("its own profile lets the embedded warehouse play a server")


class Changes:
    """Each method changes the project, the environment or the warehouse."""

    def __init__(self, wb, seed, monkeypatch):
        self.wb, self.root, self.env = wb, wb.project.root, monkeypatch
        self.random, self.flags = random.Random(seed), []

    def _number(self):
        return self.random.randint(11, 99)

    def _bump(self, path):
        file = self.root / path
        file.write_text(re.sub(r"(?<=[ ,t])\d\d\b", str(self._number()), file.read_text(), count=1))

    def _extras(self):
        return sorted(self.root.glob("models/**/extra*.sql"))

    def edit_sql(self):
        self._bump(f"models/{self.random.choice(['base', 'middle', 'top'])}.sql")

    def edit_ephemeral(self):
        self._bump("models/inline.sql")

    def edit_in_the_same_tick(self):
        for path in ("models/base.sql", "models/schema.yml", "macros/scale.sql"):
            self._bump(path)
            self.wb.dbt(["ls", *self.flags])
            before = (self.root / path).stat()
            self._bump(path)
            os.utime(self.root / path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def edit_config(self):
        file = self.root / "models/base.sql"
        kind = self.random.choice(["table", "view", "ephemeral"])
        body = file.read_text().rpartition("\n")[2]
        file.write_text(
            f"{{{{ config(materialized='{kind}', alias='b{self._number()}') }}}}\n{body}"
        )

    def edit_yaml(self):
        self._bump("models/schema.yml")
        file = self.root / "models/schema.yml"
        tests = self.random.choice(["[unique]", "[not_null]", "[unique, not_null]"])
        file.write_text(re.sub(r"\[(unique|not_null)[^]]*]", tests, file.read_text()))

    def edit_macro(self):
        self._bump("macros/scale.sql")

    def edit_seed(self):
        self._bump("seeds/rates.csv")

    def edit_project_file(self):
        (self.root / "vars.yml").unlink(missing_ok=True)
        (self.root / "dbt_project.yml").write_text(
            f"{PROJECT}vars: {{bonus: {self._number()}}}\n"
            f"models: {{shop: {{+tags: [p{self._number()}]}}}}"
        )

    def edit_vars_file(self):
        (self.root / "dbt_project.yml").write_text(PROJECT)
        for _ in range(2):
            self.wb.dbt(["ls", *self.flags])
            kind = self.random.choice(["view", "table"])
            (self.root / "vars.yml").write_text(f"vars: {{bonus: {self._number()}, kind: {kind}}}")

    def edit_dotenv(self):
        for _ in range(2):
            self.wb.dbt(["ls", *self.flags])
            (self.root / ".env").write_text(
                f"ALIAS=middle{self._number()}\nREGION=${{ALIAS}}x\nOWNER=overridden"
            )

    def edit_files_with_jinja_suffixes(self):
        self._bump("macros/suffixed.sql.jinja")
        self.wb.dbt(["ls", *self.flags])
        self._bump("models/suffixed.sql.j2")

    def edit_only_whitespace(self):
        file = self.root / "models/suffixed.sql.j2"
        file.write_text(file.read_text().replace("'a ", "'a  "))

    def edit_function_and_versioned_model(self):
        self._bump("functions/shift.sql")
        self._bump("models/priced_v1.sql")

    def edit_profile(self):
        profile = PROFILE.format(default="dev", schema=f"dev{self._number()}")
        (self.root / "profiles.yml").write_text(profile)

    def add_model(self):
        name = f"extra{self._number()}{self._number()}"
        parent = self.random.choice(["base", "inline", "top"])
        (self.root / f"models/{name}.sql").write_text(f"select * from {{{{ ref('{parent}') }}}}")
        (self.root / f"models/{name}.yml").write_text(
            f"models: [{{name: {name}, columns: [{{name: id, data_tests: [unique]}}]}}]"
        )

    def add_or_delete_a_tested_against_model(self):
        file = self.root / "models/sometimes.sql"
        file.unlink() if file.exists() else file.write_text("select id from {{ ref('rates') }}")

    def move_model(self):
        self.add_model()
        self.wb.dbt(["ls", *self.flags])
        directory = self.root / f"models/folder{self._number()}"
        directory.mkdir(exist_ok=True)
        file = self.random.choice(self._extras())
        file.rename(directory / file.name)

    def rename_or_delete_model(self):
        self.add_model()
        self.wb.dbt(["ls", *self.flags])
        file = self.random.choice(self._extras())
        (self.root / f"models/{file.stem}.yml").unlink(missing_ok=True)
        file.unlink() if self.random.random() < 0.5 else file.rename(
            file.with_stem(f"{file.stem}x")
        )

    def change_vars(self):
        kind = self.random.choice(["view", "table"])
        self.flags = ["--vars", f"{{kind: {kind}, bonus: {self._number()}}}"]

    def change_env_var(self):
        self.env.setenv("ALIAS", f"middle{self._number()}")

    def change_target(self):
        self.flags = [] if self.flags else ["--target", "other"]

    def drop_a_table_or_the_database(self):
        node = built_project(self.wb, self.flags).find_node("top")
        drop = self.random.choice(
            [
                f"table if exists {node.relation_name}",
                f"database if exists {node.relation.database}",
            ]
        )
        self.wb.retarget("embedded").warehouse.run_command(f"drop {drop}")

    def break_and_repair(self):
        file = self.root / self.random.choice(
            ["models/middle.sql", "models/schema.yml", "macros/scale.sql"]
        )
        good = file.read_text()
        file.write_text(good.replace("{{ x }}", "{{ + }}") + "\n{% if %}: [")
        with pytest.raises(WorkbenchError, match=file.name):
            self.wb.dbt(["ls", *self.flags])
        file.write_text(good)
        self._bump(file.relative_to(self.root))


def built_project(wb, flags):
    from workbench.dbt_runtime import Options

    return wb.project.with_options(Options.extract_from(flags)[0])


def described(manifest_path, owner):
    """What a run left in manifest.json, without what depends on who ran it and when."""
    text = manifest_path.read_text().replace(f"{owner}_", "")
    manifest = json.loads(text)
    for node in manifest["nodes"].values():
        for name in ("created_at", "root_path", "build_path", "compiled_path"):
            node.pop(name, None)
        node["depends_on"].pop("macros")  # dbt adds whichever ones it happened to call
    nodes = {key: node for key, node in manifest["nodes"].items() if node["config"]["enabled"]}
    return nodes, {key: manifest["parent_map"][key] for key in nodes}


def assert_same_as_stock(wb, flags, scratch, command=("build",)):
    ours = wb.dbt([*command, *flags, "--no-raise"])
    shutil.rmtree(scratch, ignore_errors=True)
    stock = run_command(
        "dbt",
        *command,
        *flags,
        "--target-path",
        scratch,
        cwd=wb.project.root,
        env={"OWNER": "stock"},
    )
    assert (stock.returncode == 0) == ours.success, f"{stock.stdout}\n{ours}"
    results = json.loads((scratch / "run_results.json").read_text())["results"]
    assert {n.unique_id: n.status for n in ours.nodes} == {
        r["unique_id"]: r["status"] for r in results
    }
    wb.dbt(["compile", *flags, "--no-write-json"])
    theirs = described(scratch / "manifest.json", "stock")
    assert described(wb.project.root / "target/manifest.json", "ours") == theirs
    rows = wb.retarget("embedded").warehouse.fetch_rows
    schema = theirs[0]["model.shop.top"]["schema"]
    tables = rows(f"select name from system.tables where database = 'stock_{schema}'")
    assert tables
    for (table,) in tables:
        # A view of an earlier round may read a table that has since been renamed or dropped.
        if table == "priced" or any(node["alias"] == table for node in theirs[0].values()):
            ours_rows, stock_rows = (
                rows(f"select * from `{owner}_{schema}`.`{table}` order by id")
                for owner in ("ours", "stock")
            )
            assert ours_rows == stock_rows, table
    return ours


@pytest.fixture
def shop(tmp_path, monkeypatch):
    with opened(write_project(tmp_path / "shop", FILES)) as wb:
        for name, value in (stock_environment(wb.project.root) | {"OWNER": "ours"}).items():
            monkeypatch.setenv(name, value)
        yield wb


@pytest.mark.parametrize("seed", SEEDS)
def test_random_changes(shop, seed, monkeypatch, tmp_path):
    changes = Changes(shop, seed, monkeypatch)
    steps = [name for name in vars(Changes) if not name.startswith("_")]
    changes.random.shuffle(steps)
    shop.dbt("build")
    for step in steps:
        print(step)
        getattr(changes, step)()
        assert assert_same_as_stock(shop, changes.flags, tmp_path / "stock").success


def test_commands_and_flags_of_dbt_1_12(shop, tmp_path):
    def compare(*command):
        return assert_same_as_stock(shop, [], tmp_path / "stock", command)

    assert compare("build", "-s", "selector:extras", "--exclude", "test_name:unique").success
    assert len(shop.preview("rates")) == 2
    insert = "insert into {{ ref('rates') }} select id + 2, v from (select * from {{ ref('top') }})"
    assert compare("run-operation", "--sql", insert).success
    assert len(shop.preview("rates")) == 4
    assert compare("seed", "--empty").success
    assert len(shop.preview("rates")) == 0

    failing = "{{ config(on_error='continue') }} select id, nope as v from {{ ref('rates') }}"
    (shop.project.root / "models/base.sql").write_text(failing)
    statuses = {node.name: node.status for node in compare("run", "-s", "base+").nodes}
    assert statuses == {"base": "error", "middle": "success", "top": "success"}


def test_defer_to_another_target_from_an_empty_schema(shop, tmp_path):
    shop.dbt("build --target other")
    shutil.copytree(shop.project.root / "target", tmp_path / "state")
    flags = ["-s", "top", "--defer", "--state", str(tmp_path / "state")]
    stock = run_command("dbt", "compile", *flags, "--quiet", cwd=shop.project.root)

    with opened(shop.project.root, defer=True, state=tmp_path / "state") as deferring:
        assert "`ours_other`.`middle`" in stock.stdout
        assert deferring.compile("top") in stock.stdout
        assert deferring.preview("middle").v.tolist() == [130, 230]
        deferring.dbt("run -s top")
        assert deferring.preview("top").v.tolist() == [140, 240]
        assert "`ours_dev`.`middle`" in shop.compile("top")


def test_a_renamed_folder(make_project):
    wb = make_project({"seeds/rates.csv": "id\n1\n"}, target="embedded")
    wb.dbt("seed")
    moved = wb.project.root.rename(wb.project.root.with_name("moved"))
    with pytest.raises(WorkbenchError, match="no dbt project now"):
        wb.dbt("seed")
    (moved / "seeds/rates.csv").write_text("id\n2\n")

    with opened(moved) as reopened:
        assert reopened.preview("rates").id.tolist() == [1]
        reopened.dbt("seed")
        assert reopened.preview("rates").id.tolist() == [2]
