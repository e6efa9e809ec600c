import textwrap

import pytest
import yaml

from workbench import WorkbenchError
from workbench.authoring.yaml_editing import update_yaml

FILES = {
    "seeds/raw.csv": "id,amount,on\n1,5,x\n",
    "seeds/raw.yml": """
        seeds:
          - name: raw
            columns:
              - {name: id, description: '{{ doc("order_id") }}'}
              - {name: amount, description: "Cents: {% raw %}{{ gross }}{% endraw %}"}
              - {name: "on", description: Channel.}
    """,
    "models/docs.md": "{% docs order_id %}The order.{% enddocs %}",
    "models/stg.sql": "select id as order_id, amount, `on` from {{ ref('raw') }}",
    "models/marts/orders.sql": """
        select order_id, amount, amount / 100 as dollars, `on` from {{ ref('stg') }}
    """,
    "models/marts/extra.sql": "select (1, 'a')::Tuple(n UInt8, s String) as pair",
    "models/marts/_marts.yml": """
        # Our marts.
        models:
        -   name: orders   # the main one
            description: >
                Wrapped
                by hand.
            columns:
            -   name: "on"
                description: 'Mine.'
                data_type: UInt8  # stale
                data_tests: [ not_null ]
            -   name: legacy

        # More to come.
    """,
    "models/strict/strict.sql": "select 1 as n",
    "models/strict/strict.yml": """
        models:
          - name: strict
            config: {contract: {enforced: true}}
            columns: [{name: n, data_type: Int64}]
    """,
    "models/versions/dim_v1.sql": "select 1 as a",
    "models/versions/dim_v2.sql": "select 1 as a, 2 as b",
    "models/versions/dim.yml": """
        models:
          - name: dim
            columns: [{name: a, description: Shared.}]
            versions: [{v: 1}, {v: 2}]
    """,
}


@pytest.fixture(scope="module", autouse=True)
def parents(wb):
    with pytest.raises(WorkbenchError, match=r"build -s \+orders"):
        wb.document("orders")
    wb.dbt("build -s +stg")


def columns(wb, name):
    return {
        c.name: (c.data_type or None, c.description)
        for c in wb.project.find_node(name).columns.values()
    }


def test_columns_types_and_descriptions_are_added_around_the_users_text(wb):
    path = wb.project.root / "models/marts/_marts.yml"
    before = path.read_text().replace("UInt8", "String").splitlines()
    result = wb.document("orders")
    assert result == path.read_text()
    after = iter(path.read_text().splitlines())
    assert all(line in after for line in before)
    assert list(columns(wb, "orders").items()) == [
        ("on", ("String", "Mine.")),
        ("legacy", (None, "")),
        ("order_id", ("Int32", "The order.")),
        ("amount", ("Int32", "Cents: {{ gross }}")),
        ("dollars", ("Float64", "")),
    ]
    assert 'doc("order_id")' in result
    assert "no such column: legacy" in repr(result)
    assert "up to date" in repr(wb.document("orders"))
    assert path.read_text() == result


def test_a_model_without_yaml_follows_its_neighbours(wb):
    wb.document("extra")
    wb.document("stg")
    assert wb.project.find_node("extra").yaml_path == "models/marts/_marts.yml"
    assert wb.project.find_node("stg").yaml_path == "models/stg.yml"
    assert columns(wb, "extra") == {"pair": ("Tuple(n UInt8, s String)", "")}
    assert columns(wb, "stg")["on"] == ("String", "Channel.")


def test_a_contract_is_not_rewritten(wb):
    assert "n is Int64; its SQL gives UInt8" in repr(wb.document("strict"))
    assert columns(wb, "strict") == {"n": ("Int64", "")}


def test_one_version_does_not_change_another(wb):
    wb.document("model.shop.dim.v2")
    assert columns(wb, "model.shop.dim.v1") == {"a": (None, "Shared.")}
    assert columns(wb, "model.shop.dim.v2") == {"a": (None, "Shared."), "b": ("UInt8", "")}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "version: 2\n",
        "models:\n",
        "models: []  # none yet\nseeds: []\n",
        "models:\n  - name: m",
        "---\nmodels:\n  - name: m\n    columns:  # todo\n  - name: z\n...\n",
        "models: [{name: m}]\n",
        "models:\n  - {name: m, columns: []}\n",
        "models:\n  - {name: m, columns: [{name: a, description: ''},]}\n",
        "models:\n  - name: m\n    description: |\n      é\n\n      # Heading\n\n# end\n",
        "models:\n  - name: m\n    columns:\n      - description:\n        name: a\n",
        "models:\n  - name: m\n    columns:\n      - name: a\n        description:  # todo\n\n"
        "      - name: c\n    # about config\n    config: {}\n",
        "models:\n  - name: m\n    columns:\n      - tests:\n        - unique\n        name: a\n",
        "x: &t [unique]\nmodels:\n  - name: m\n    columns:\n      - name: a\n        tests: *t\n",
        "x: &t [unique]\nmodels:\n  - {name: m, tests: *t}\n",
        "x: &c {name: a}\nmodels:\n  - name: m\n    columns:\n      - <<: *c\n",
    ],
)
def test_any_layout_is_added_to(text):
    expected = yaml.safe_load(text) or {}
    expected["models"] = expected.get("models") or [{"name": "m"}]
    model = expected["models"][0]
    model["columns"] = model.get("columns") or [{"name": "a"}]
    model["columns"][0] |= {"description": "Two: lines,\n# of it", "data_type": "Map(A, B)"}
    model["columns"].append({"name": "no", "data_type": "Enum8('a' = 1)"})
    after = update_yaml(text, expected)
    assert yaml.safe_load(after) == expected
    assert all(line[line.index("#") :] in after for line in text.splitlines() if "#" in line)


def test_a_new_item_follows_the_list_s_indentation_and_spacing():
    text = "models:\n-   name: a\n\n-   name: b\n\n# end\n"
    expected = {"models": [{"name": "a"}, {"name": "b"}, {"name": "c", "description": "New."}]}
    added = "-   name: c\n    description: New.\n\n# end"
    assert update_yaml(text, expected) == text.replace("# end", added)


def test_what_other_models_share_is_left_alone():
    text = textwrap.dedent("""
        models:
          - {name: a, columns: &shared [{name: x}]}
          - {name: b, columns: *shared}
    """)
    expected = yaml.safe_load(text)
    expected["models"][1]["columns"] = [{"name": "x", "data_type": "UInt8"}, {"name": "y"}]
    assert update_yaml(text, expected) == text


def test_jinja_in_a_column_name_or_type_stays_text(make_project):
    sql = "{% raw %}select 1 as `{{ amount }}`, 'a'::Enum('a' = 1, '{# b' = 2) as kind{% endraw %}"
    wb = make_project({"models/odd.sql": sql})
    wb.document("odd")
    columns = wb.project.find_node("odd").columns
    assert list(columns) == ["{{ amount }}", "kind"]
    assert columns["kind"].data_type == "Enum8('a' = 1, '{# b' = 2)"
    assert "is up to date" in repr(wb.document("odd"))
