import pytest

from tests.support import write_project
from workbench import Workbench, WorkbenchError


def is_read_only(root, name, variables="{}", **options):
    files = {
        "dbt_project.yml": f"name: shop\nprofile: shop\nvars: {variables}",
        "profiles.yml": f"shop: {{target: {name}, outputs: {{{name}: {{type: clickhouse}}}}}}",
    }
    return Workbench(write_project(root, files), **options).project.target.read_only


@pytest.mark.parametrize("name", ["prd", "prod_eu", "production-us", "LIVE", "euProd", "prod2"])
def test_production_names_are_read_only_until_named(tmp_path, name):
    assert is_read_only(tmp_path, name)
    assert not is_read_only(tmp_path, name, target=name)


@pytest.mark.parametrize("name", ["dev", "product", "oliver", "pre_prod", "non-prod", "main"])
def test_other_names_are_writable(tmp_path, name):
    assert not is_read_only(tmp_path, name)


def test_a_project_adds_its_own_names(tmp_path):
    variables = "{workbench_protected_targets: [main, 'eu_*']}"
    protected = [is_read_only(tmp_path, n, variables) for n in ("main", "eu_1", "prod", "dev")]
    assert protected == [True, True, True, False]
    assert is_read_only(tmp_path, "main", f"{{shop: {variables}}}")
    with pytest.raises(WorkbenchError, match="must be a list"):
        is_read_only(tmp_path, "main", "{workbench_protected_targets: main}")
