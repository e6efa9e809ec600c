"""Corrections for the builds in which stock dbt-clickhouse stores a wrong value.

Each has a rule in `quality/check`, since production may run stock dbt.
"""
