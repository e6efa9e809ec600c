"""What `pytest --server` adds: it skips, fails on what the guard stopped, and counts."""

from collections import Counter

import pytest


class OnServer:
    def __init__(self, server):
        self.server, self.counts = server, Counter()

    def pytest_sessionstart(self):
        try:
            self.server.databases()
        except ConnectionError as error:
            pytest.exit(f"{error}\nSee docs/testing.md.", pytest.ExitCode.USAGE_ERROR)

    def pytest_collection_modifyitems(self, items):
        for item in items:
            if item.nodeid.startswith("tests/embedded/"):
                item.add_marker(pytest.mark.embedded("tests the embedded warehouse itself"))
            if marker := item.get_closest_marker("embedded"):
                item.add_marker(pytest.mark.skip(f"not on a server: {marker.args[0]}"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self):
        self.requests_before = self.server.requests
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call):
        """Even a test that expects an error must not pass on the guard's."""
        report = yield
        if refused := self.server.refused:
            report.sections.append(("guard", "\n".join(dict.fromkeys(refused))))
            if not report.failed:
                report.outcome, report.longrepr = "failed", refused[0]
            refused.clear()
        if report.skipped:
            self.counts["left out"] += 1
        elif call.when == "call":
            used = self.server.requests > self.requests_before
            self.counts["used the server" if used else "ran without it"] += 1
        return report

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.write_line(", ".join(f"{n} {what}" for what, n in self.counts.items()))
