"""What the wheel and the image take from a used checkout, and installs into empty environments."""

import re
import shutil
import subprocess
import sys
import zipfile

import nbformat
import pytest

from tests.support import REPO, opened, run_command, stock_environment, write_files
from workbench import scaffold
from workbench.cli.scaffold import init_project

pytestmark = pytest.mark.embedded("a new install has no server")

TOUR, TOUR_COPY = "notebooks/01_tour.ipynb", "notebooks/01_tour-Copy1.ipynb"
LEFT_BY_A_USER = [
    ".env",
    "clickhouse.env",
    "dbt/trades.jsonl",
    "dbt/seeds/customers.csv",
    "dbt/models/marts/export.csv",
    "dbt/models/.ipynb_checkpoints/draft-checkpoint.sql",
    "dbt/analyses/.env",
    "notebooks/Untitled.ipynb",
    "notebooks/.ipynb_checkpoints/01_tour-checkpoint.ipynb",
    "workbench/market/trades.jsonl",
]
# Docker's own reading of an ignore file.
CONTEXT = """
from docker.utils import exclude_paths
lines = open('deploy/Dockerfile.dockerignore').read().splitlines()
patterns = [line for line in lines if line and not line.startswith('#')]
print(*exclude_paths('.', patterns, 'deploy/Dockerfile'), sep='\\n')
"""


def call(*words, cwd=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*words):
    """From the cache that `make install` filled."""
    return call(shutil.which("uv") or REPO / ".uv/bin/uv", "--offline", *words)


def copy_files(names, source, into):
    for name in names:
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / name, into / name)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    copy_files(call("git", "ls-files", cwd=REPO).splitlines(), REPO, root)
    call("git", "init", cwd=root)
    call("git", "add", ".", cwd=root)
    call("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "test", cwd=root)
    return root


@pytest.fixture(scope="module")
def password(checkout):
    """Uses the checkout, which leaves the warehouse's password all over it."""
    with opened(checkout / "dbt") as wb:
        wb.dbt("seed")
        _, password = stock_environment(wb.project.root).values()
    write_files(checkout, dict.fromkeys(LEFT_BY_A_USER, password))
    tour = nbformat.read(checkout / TOUR, 4)
    code = next(cell for cell in tour.cells if cell.cell_type == "code")
    code.outputs.append(nbformat.v4.new_output("stream", text=password))
    tour.metadata.widgets = {"state": password}
    for name in (TOUR, TOUR_COPY):
        nbformat.write(tour, checkout / name)
    return password


def build_wheel(source):
    uv("build", "--wheel", source)
    return next(source.glob("dist/*.whl"))


def files_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def used_wheel(checkout, password):
    return build_wheel(checkout)


def test_the_wheel_holds_the_tracked_project_and_nothing_that_use_left(
    checkout, used_wheel, password
):
    files = files_in(used_wheel)
    assert not [name for name, content in files.items() if password.encode() in content]
    packed = {name.removeprefix("workbench/template/") for name in files if "dist-info" not in name}
    assert packed == set(
        call("git", "ls-files", "workbench", "dbt", "notebooks", cwd=checkout).split()
    )


def test_the_image_takes_the_wheel_s_files_and_no_others(checkout, used_wheel, password, tmp_path):
    listed = call(REPO / ".tools/bin/python", "-c", CONTEXT, cwd=checkout).splitlines()
    context = {name for name in listed if (checkout / name).is_file()}
    assert context - set(call("git", "ls-files", cwd=checkout).split()) == {TOUR_COPY}
    leaking = {name for name in context if password.encode() in (checkout / name).read_bytes()}
    assert leaking == {TOUR, TOUR_COPY}

    # So no stage may copy from the context. One mounts it, and keeps what pip builds from it.
    copies = re.findall(r"(?m)^(?:COPY|ADD) \S+", (checkout / "deploy/Dockerfile").read_text())
    assert copies == ["COPY --from=build"]
    copy_files(context, checkout, tmp_path)
    assert files_in(build_wheel(tmp_path)) == files_in(used_wheel)


def test_a_password_typed_into_the_profile_stops_the_build(checkout, tmp_path):
    copy_files(call("git", "ls-files", cwd=checkout).splitlines(), checkout, tmp_path)
    with (tmp_path / "dbt/profiles.yml").open("a") as profile:
        profile.write("    mine: {type: clickhouse, password: hunter2}\n")
    with pytest.raises(AssertionError, match=r"profiles\.yml holds a password") as refusal:
        build_wheel(tmp_path)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_install_init_and_run_the_tour(origin, checkout, used_wheel, tmp_path):
    package = used_wheel if origin == "wheel" else f"git+{checkout.as_uri()}"
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", "-c", REPO / "constraints.txt", package)
    programs, home = tmp_path / "env/bin", tmp_path / "my work"

    call(programs / "workbench", "init", home, cwd=tmp_path)
    assert sorted(path.name for path in home.glob("notebooks/*")) == sorted(
        call("git", "ls-tree", "--name-only", "HEAD:notebooks", cwd=checkout).split()
    )
    if origin == "wheel":
        tour = min(home.glob("notebooks/*.ipynb"))
        with opened(home) as wb:
            call(programs / "python", "-m", "nbconvert", "--execute", "--inplace", tour, cwd=home)
            assert len(wb.preview("vwap_5_minute"))


def test_init_overwrites_nothing(tmp_path):
    write_files(tmp_path, {"notebooks/mine.ipynb": "{}"})
    refused = run_command("workbench", "init", ".", cwd=tmp_path)
    assert (refused.returncode, "Already there" in refused.stderr) == (1, True)
    assert [path.name for path in tmp_path.rglob("*")] == ["notebooks", "mine.ipynb"]


def test_init_from_a_read_only_package_gives_files_that_can_be_edited(tmp_path, monkeypatch):
    package = write_files(tmp_path / "package", {"dbt/models/a.sql": "", "notebooks/a.ipynb": ""})
    for path in package.rglob("*"):
        path.chmod(0o555)
    monkeypatch.setattr(scaffold, "TEMPLATE", package)
    init_project.callback(tmp_path / "mine")
    assert [path.stat().st_mode & 0o200 for path in (tmp_path / "mine").rglob("*")] == [0o200] * 5
