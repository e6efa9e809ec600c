"""Reconcile's result: a DataFrame that shows the keys that differ below itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from workbench.clickhouse.notes import add_notes

if TYPE_CHECKING:
    from workbench.streaming.reconcile import Finding

_MAX_DISPLAYED_KEYS = 10


class _KeyFrames(dict[str, pd.DataFrame]):
    """Compared and copied by identity, because pandas does both to `attrs`."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __deepcopy__(self, memo: object) -> _KeyFrames:
        return self


def build_reconcile_frame(findings: Sequence[Finding]) -> pd.DataFrame:
    frame = pd.DataFrame(
        {
            "model": pd.array([finding.model for finding in findings], dtype="str"),
            "ok": pd.array([finding.ok for finding in findings], dtype="boolean"),
            "differing_rows": pd.array([f.differing_rows for f in findings], dtype="Int64"),
        }
    )
    frame.attrs["success"] = all(finding.ok is not False for finding in findings)
    frame.attrs["conclusive"] = all(finding.ok is not None for finding in findings)
    frame.attrs["keys"] = _KeyFrames({f.model: f.keys for f in findings if f.keys is not None})
    notes = [] if findings else ["No materialized view fills the selected models."]
    for finding in findings:
        notes += [f"{finding.model}: {note}" for note in finding.notes]
        if finding.keys is not None:
            shown = finding.keys.head(_MAX_DISPLAYED_KEYS)
            notes.append(f"\nKeys that differ in {finding.model}:\n{shown.to_string(index=False)}")
            if len(finding.keys) > len(shown):
                notes.append(f"More are in .attrs['keys'][{finding.model!r}].")
    return add_notes(frame, *notes)
