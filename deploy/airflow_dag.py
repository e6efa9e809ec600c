"""Builds the dbt project daily at 06:00 UTC.

The worker needs the `workbench` command, WORKBENCH_PROJECT naming the dbt project's folder, and
the variables that the `prod` target reads.
"""

from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG(
    dag_id="workbench_build",
    schedule="0 6 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
) as dag:
    BashOperator(
        task_id="build",
        bash_command=(
            'workbench dbt build --project-dir "$WORKBENCH_PROJECT" --target prod '
            "--exclude-resource-type unit_test"
        ),
        retries=1,
        retry_delay=timedelta(minutes=10),
    )
