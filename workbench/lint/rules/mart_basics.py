"""A mart without a description, an owner or a tested key."""

import re
from collections.abc import Iterator

from workbench.lint.model import Model
from workbench.lint.rule import define_rule


@define_rule("warning", is_convention=True)
def check_model(model: Model) -> Iterator[str]:
    context = model.context
    # A view that fills another model's table is described and tested there.
    if not context.style.is_mart(model) or model.target is not model:
        return
    if not model.node.description.strip():
        yield "It has no description. Say in its YAML what one row stands for."
    if not context.graph.find_owner(model.node):
        yield "It has no owner. Set meta.owner, or put it in a group."
    tests = [
        t
        for t in context.graph.tests_by_subject.get(model.node.unique_id, ())
        if t.resource_type == "test"
    ]
    names = [(test.generic_test or test).name for test in tests]
    if not any(re.search("unique|primary_key", name) for name in names):
        yield "No test shows that its key is unique. Add a uniqueness test."
