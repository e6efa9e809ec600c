"""What each release stored opens whole, and takes more.

An archive holds the `.workbench/` that a release left in `dbt/` after a build, simulated trades,
a round of watch and a saved model, without its address and query log. Its `answers.json` has that
release's count and hash of each table's rows. The workbench's own tables are not among them,
because their rows expire.
"""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import copy_directory, opened
from workbench import market

pytestmark = pytest.mark.embedded("it opens an embedded warehouse's folder")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_release_s_folder_opens_whole(release, tmp_path):
    root, archive = copy_directory("dbt", tmp_path), Path(__file__).with_name(f"{release}.tar.xz")
    subprocess.run(["tar", "-xf", archive, "--no-same-owner"], cwd=root, check=True)
    answers = json.loads((root / "answers.json").read_text())
    with opened(root) as wb:
        assert {sql: list(wb.warehouse.fetch_rows(sql)[0]) for sql in answers} == answers
        stored = wb.preview("vwap_5_minute").num_trades.sum()

        market.simulate(wb, trades=10)
        wb.dbt("run -s +vwap_5_minute")
        assert wb.preview("vwap_5_minute", limit=None).num_trades.sum() == stored + 10
        checks = wb.watch("+vwap_5_minute", once=True).to_frame()
        assert set(checks.query("kind != 'freshness'").state) == {"pass"}
        assert len(wb.sql("select * from workbench.watch_results")) >= len(checks)

        # Only the record of the earlier save lets this replace the file.
        wb.save_model("saved", "select 'edited' as name")
        assert wb.preview("saved").name.tolist() == ["edited"]
