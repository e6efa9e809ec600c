"""Generated dbt projects: layered models with macros, YAML and two tests each."""

import random
from pathlib import Path

MODELS_PER_FOLDER = 20
LAYERS = 5
THREADS = 4  # as the `embedded` target has

MACROS = """
{% macro cents(column) %}round({{ column }} * 100){% endmacro %}
{% macro bucket(column, size=10) %}intDiv({{ column }}, {{ size }}){% endmacro %}
"""
PROFILE = """
generated:
  target: embedded
  outputs:
    embedded:
      type: clickhouse
      host: 127.0.0.1
      port: "{{{{ env_var('WORKBENCH_PORT') | as_number }}}}"
      password: "{{{{ env_var('DBT_ENV_SECRET_WORKBENCH_PASSWORD') }}}}"
      schema: {schema}
      threads: {threads}
      check_exchange: false
"""


def model_path(root: Path, number: int) -> Path:
    return root / "models" / f"area_{number // MODELS_PER_FOLDER}" / f"m{number}.sql"


def model_sql(number: int, parents: list[int], offset: int = 0) -> str:
    config = "{{ config(materialized='table', order_by='id') }}\n"
    if not parents:
        return config + (
            f"select number as id, toFloat64(number + {number + offset}) as amount,\n"
            "    {{ bucket('number') }} as segment\nfrom numbers(1000)\n"
        )
    return config + (
        f"with first as (select * from {{{{ ref('m{parents[0]}') }}}}),\n"
        f"second as (select * from {{{{ ref('m{parents[-1]}') }}}})\n"
        "select first.id as id,\n"
        f"    {{{{ cents('first.amount') }}}} / 100 + second.amount + {offset} as amount,\n"
        "    {{ bucket('second.segment', 2) }} as segment\n"
        "from first inner join second on first.id = second.id\n"
    )


def yaml_entry(number: int) -> str:
    return (
        f"  - name: m{number}\n    description: Model {number}.\n    columns:\n"
        "      - name: id\n        description: The key.\n        data_tests: [unique, not_null]\n"
        "      - name: amount\n        description: An amount.\n"
    )


def parents_of(number: int, count: int) -> list[int]:
    width = count // LAYERS
    layer = number // width
    return (
        random.Random(number).sample(range((layer - 1) * width, layer * width), 2) if layer else []
    )


def generate(root: Path, count: int, schema: str = "generated") -> Path:
    (root / "macros").mkdir(parents=True)
    (root / "macros" / "numbers.sql").write_text(MACROS)
    (root / "profiles.yml").write_text(PROFILE.format(schema=schema, threads=THREADS))
    (root / "dbt_project.yml").write_text(
        "name: generated\nprofile: generated\nflags: {send_anonymous_usage_stats: false}\n"
    )
    for first in range(0, count, MODELS_PER_FOLDER):
        numbers = range(first, min(first + MODELS_PER_FOLDER, count))
        directory = model_path(root, first).parent
        directory.mkdir(parents=True)
        (directory / "_models.yml").write_text("models:\n" + "".join(map(yaml_entry, numbers)))
        for number in numbers:
            model_path(root, number).write_text(model_sql(number, parents_of(number, count)))
    return root
