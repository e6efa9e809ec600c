"""Finds the mistakes that ClickHouse makes silently, and departures from dbt's conventions."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from workbench.dbt_runtime import Project
from workbench.dbt_runtime.node import Node
from workbench.gc_tuning import raise_gc_threshold
from workbench.lint.context import LintContext
from workbench.lint.model import Finding, Model
from workbench.lint.rules import RULES
from workbench.progress import report_progress

if TYPE_CHECKING:
    import pandas as pd


@raise_gc_threshold()
def check_project(project: Project, select: str | None = None) -> pd.DataFrame:
    """The findings on the selected models, errors first. Nothing need be built."""
    from workbench.lint.findings import build_findings_frame

    unique_findings: set[Finding] = set()
    with project.pin_snapshot():
        context = LintContext(project, project.load_graph(), is_full_check=True)
        models = context.select_models(select)
        rules = context.style.configure_rules(RULES)
        for index, model in enumerate(models):
            report_progress(f"Checking {model.name}", index, len(models))
            unique_findings.update(*(rule.run(model) for rule in rules), _check_waivers(model))
    if context.connection_error:
        message = f"Sources and leftover views were not checked: {context.connection_error}"
        unique_findings.add(Finding("not_checked", "warning", "", message))
    findings = sorted(unique_findings, key=lambda f: (f.severity, f.model, f.rule, f.message))
    return build_findings_frame(
        findings, sum(model.node.resource_type == "model" for model in models)
    )


def check_built_nodes(project: Project, nodes: Iterable[Node]) -> list[str]:
    """The errors in compiled nodes that were just built. An ordinary model costs no query."""
    context = LintContext(project, project.load_graph(), is_full_check=False)
    models = [context.add_built_node(node) for node in nodes if node.resource_type == "model"]
    findings = (
        finding
        for model in models
        for rule in RULES
        if model.is_query and rule.severity == "error"
        for finding in rule.run(model)
    )
    return [
        f"check: {finding.model}: {finding.message} [{finding.rule}]"
        for finding in dict.fromkeys(findings)
        if finding.severity == "error"
    ]


def _check_waivers(model: Model) -> Iterator[Finding]:
    names = [rule.name for rule in RULES]
    for name, reason in model.waivers.items():
        if name not in (*names, "not_checked"):
            problem = f"It waives {name!r}, which is no rule: they are {', '.join(names)}."
        elif not reason:
            problem = f"A waiver needs a reason. Write meta: {{waive: {{{name}: the reason}}}}."
        else:
            continue
        yield Finding("waiver", "warning", model.name, problem)
