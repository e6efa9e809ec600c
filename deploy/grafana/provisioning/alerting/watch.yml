apiVersion: 1
groups:
  - orgId: 1
    name: workbench
    folder: Workbench
    interval: 1m
    rules:
      - uid: workbench-watch
        title: A stream check is failing
        condition: failing
        for: 2m
        # No recent round means that watch itself has stopped.
        noDataState: Alerting
        execErrState: Alerting
        annotations:
          summary: A data test, source freshness or reconcile has failed, or is inconclusive.
        data:
          - refId: checks
            datasourceUid: clickhouse
            relativeTimeRange: {from: 600, to: 0}
            model:
              refId: checks
              editorType: sql
              format: 1
              rawSql: >-
                select name, toUInt32(argMax(state, checked_at) in ('fail', 'error', 'unknown')) as failing
                from workbench.watch_results
                where checked_at > now() - interval 10 minute
                group by name
          - refId: failing
            datasourceUid: __expr__
            model:
              refId: failing
              type: threshold
              expression: checks
              conditions:
                - evaluator: {type: gt, params: [0]}
