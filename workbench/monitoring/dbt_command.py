"""A dbt command with the workbench's additions: the rebuild guard, lint errors, failing rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from workbench.dbt_runtime import NodeGuard, Options, Plan, Project, Result
from workbench.dbt_runtime.options import split_words
from workbench.errors import WorkbenchError

_OWN_FLAGS = {"--no-raise", "--force"}


def run_dbt_command(
    project: Project, command: str | Sequence[str], call_vars: str | None = None
) -> Result:
    """`call_vars` are the vars given for this call, which `retry` treats unlike the project's."""
    words = split_words(command)
    own_flags = _OWN_FLAGS.intersection(words)
    options, words = Options.extract_from([word for word in words if word not in own_flags])
    project = project.with_options(options)
    vars_flag = Options(vars=options.vars or call_vars).to_flags().values()
    guard = partial(_guard_and_lint, force="--force" in own_flags)
    try:
        result = project.run_command([*words, *vars_flag], guard)
    except WorkbenchError as error:
        result = error.result or Result(" ".join(words[:1]), "")
        result.add_error(str(error))
    if not result.success:
        from workbench.monitoring.failures import attach_failures

        attach_failures(project, result)
        if "--no-raise" not in own_flags:
            raise WorkbenchError(result.describe_failure(), result=result)
    return result


@contextmanager
def _guard_and_lint(project: Project, plan: Plan, *, force: bool) -> Iterator[NodeGuard | None]:
    """Keep tables and streams whole through the command, then check the models that it built."""
    from workbench.lint import check_built_nodes
    from workbench.streaming.rebuild import guard_command

    with guard_command(project, plan, force=force) as node_guard:
        yield node_guard
    if plan.command in ("run", "build"):
        built = {node.unique_id for node in plan.result.nodes if node.status == "success"}
        plan.result.notes += check_built_nodes(
            project, (n for n in plan.nodes if n.unique_id in built)
        )
