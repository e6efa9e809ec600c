"""`check`'s result: a DataFrame of findings."""

from collections.abc import Sequence

import pandas as pd

from workbench.clickhouse.notes import NotedFrame
from workbench.lint.model import Finding

COLUMNS = list(Finding._fields)


class Findings(NotedFrame):
    _view = "findings"


def build_findings_frame(findings: Sequence[Finding], models: int) -> pd.DataFrame:
    frame = Findings(findings, columns=COLUMNS)
    frame.attrs.update(models=models, success=all(f.severity != "error" for f in findings))
    return frame
