"""Where the warm adapter asks the warehouse in its own way, it gets the stock adapter's answer."""

COMPARE = """
{% macro compare() %}
  {% do run_query("create table odd (`a b` Tuple(x Int8, y Array(Nullable(String))),
      n Nested(k String, v Decimal(9, 2)), `1` LowCardinality(String), e Enum('on' = 1),
      m Int8 materialized 1, al Int8 alias m, s AggregateFunction(sum, Int8)) order by e") %}
  {% do run_query("create view over_odd as select `1`, n.k from odd") %}
  {% for name in ["odd", "over_odd", "missing"] %}
    {% set relation = api.Relation.create(schema=target.schema, identifier=name) %}
    {% do print(adapter.get_columns_in_relation(relation) | string) %}
    {% do print(dbt.get_columns_in_relation(relation) | string) %}
  {% endfor %}
{% endmacro %}
"""


def test_columns_are_those_of_the_stock_macro_or_of_the_project_s_own(make_project):
    wb = make_project({"macros/compare.sql": COMPARE})
    printed = wb.dbt("run-operation compare").output
    assert printed[::2] == printed[1::2]
    assert [line.count("<ClickhouseColumn") for line in printed[::2]] == [8, 2, 0]

    (wb.project.root / "macros/compare.sql").write_text("""
        {% macro clickhouse__get_columns_in_relation(relation) %}{{ return("own") }}{% endmacro %}
        {% macro compare() %}
          {% set relation = api.Relation.create(schema=target.schema, identifier="odd") %}
          {% do print(adapter.get_columns_in_relation(relation)) %}
        {% endmacro %}
    """)
    assert wb.dbt("run-operation compare").output == ["own"]
