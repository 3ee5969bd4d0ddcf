"""The package as a user installs it: in a new environment, outside the checkout.

`make test-install` runs this file. It downloads the locked dependencies and executes the whole
book once, into the directory RMTLIB_SITE if that is set.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nbformat
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
CHAPTERS = sorted(path.stem for path in (ROOT / "chapters").glob("*.ipynb"))
QUICK_CHAPTER = "stable_semimetric"

LIBRARY_SCRIPT = """
import sys
import numpy as np
import rmtlib as rmt

print(rmt.predict_spectrum(rmt.Population(np.ones(100)), 400).support.round(2).tolist())
assert {"IPython", "jupyter_client", "matplotlib"}.isdisjoint(sys.modules)
for load in (rmt.datasets.load_mnist, rmt.datasets.load_khan, rmt.datasets.load_patches):
    assert len(load()[0])
"""


def run_command(*command, cwd, expected_status=0):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == expected_status, result.stdout + result.stderr
    return result


@dataclass
class VirtualEnvironment:
    directory: Path

    def __post_init__(self):
        run_command(sys.executable, "-m", "venv", self.directory / "venv", cwd=self.directory)

    def run_program(self, program, *arguments, expected_status=0):
        program = self.directory / "venv" / "bin" / program
        return run_command(program, *arguments, cwd=self.directory, expected_status=expected_status)

    def install_requirement(self, requirement):
        self.run_program(
            "pip", "install", "--no-compile", "-c", ROOT / "requirements.lock", requirement
        )

    @property
    def package_directory(self):
        [directory] = self.directory.glob("venv/lib/*/site-packages/rmtlib")
        return directory

    def read_package_files(self):
        paths = (
            path for path in self.package_directory.rglob("*") if "__pycache__" not in path.parts
        )
        return {p.relative_to(self.package_directory): p.read_bytes() for p in paths if p.is_file()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, cwd=directory)
    [path] = directory.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def minimal_environment(wheel, tmp_path_factory):
    environment = VirtualEnvironment(tmp_path_factory.mktemp("library"))
    environment.install_requirement(wheel)
    return environment


@pytest.fixture(scope="module")
def wheel_environment(wheel, tmp_path_factory):
    environment = VirtualEnvironment(tmp_path_factory.mktemp("wheel"))
    environment.install_requirement(f"{wheel}[book]")
    return environment


@pytest.fixture(scope="module")
def git_environment(tmp_path_factory):
    # Use a separate repository, so that uncommitted changes are tested too.
    repository = tmp_path_factory.mktemp("repository")
    run_command("git", "init", "--bare", cwd=repository)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run_command(*git, "add", "--all", cwd=ROOT)
    run_command(*git, *identity, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=ROOT)
    environment = VirtualEnvironment(tmp_path_factory.mktemp("git"))
    # Older versions of pip refuse a URL without a host.
    environment.install_requirement(f"rmtlib[book] @ git+file://localhost{repository}")
    return environment


@pytest.fixture(params=["wheel_environment", "git_environment"])
def environment(request):
    return request.getfixturevalue(request.param)


def test_library_works_without_extras(minimal_environment):
    result = minimal_environment.run_program("python", "-c", LIBRARY_SCRIPT)
    assert result.stdout == "[[0.25, 2.25]]\n"
    assert (minimal_environment.package_directory / "py.typed").is_file()


@pytest.mark.parametrize("command", ["book out", "pdf out", "run elm -o out", "report a -o out"])
def test_command_without_extra_prints_installation_advice(minimal_environment, command):
    result = minimal_environment.run_program("rmtlib", *command.split(), expected_status=1)
    [line] = result.stderr.splitlines()
    assert "pip install" in line
    assert "[book]" in line


def test_report_extra_does_not_install_sphinx(wheel, tmp_path):
    environment = VirtualEnvironment(tmp_path)
    environment.install_requirement(f"{wheel}[report]")
    test_report_command_writes_summary_and_page(environment)
    assert not list(environment.package_directory.parent.glob("sphinx*"))
    assert "[book]" in environment.run_program("rmtlib", "book", "out", expected_status=1).stderr


def test_wheel_and_git_install_same_files(wheel_environment, git_environment):
    wheel_files = wheel_environment.read_package_files()
    git_files = git_environment.read_package_files()
    paths = wheel_files | git_files
    assert [path for path in paths if wheel_files.get(path) != git_files.get(path)] == []


def test_run_command_writes_notebook_and_page(environment):
    environment.run_program("rmtlib", "run", QUICK_CHAPTER, "-p", "seed", "1", "-o", "run")
    notebook = nbformat.read(environment.directory / "run" / f"{QUICK_CHAPTER}.ipynb", as_version=4)
    [injected] = (cell for cell in notebook.cells if cell.id == "injected-parameters")
    assert "seed = 1" in injected.source
    assert (environment.directory / "run" / "chapters" / f"{QUICK_CHAPTER}.html").is_file()


def test_report_command_writes_summary_and_page(environment):
    X = np.random.default_rng(0).standard_normal((120, 10))
    table, header = np.column_stack([X, X[:, 0] > 0]), ",".join([*"abcdefghij", "label"])
    np.savetxt(
        environment.directory / "table.csv", table, delimiter=",", header=header, comments=""
    )
    environment.run_program("rmtlib", "report", "table.csv", "--target", "label", "-o", "report")
    assert json.loads((environment.directory / "report" / "summary.json").read_bytes())
    assert b"data:image/png" in (environment.directory / "report" / "report.html").read_bytes()


def test_book_builds_from_wheel(wheel_environment):
    site = Path(os.environ.get("RMTLIB_SITE", wheel_environment.directory / "site")).absolute()
    wheel_environment.run_program("rmtlib", "book", site)
    assert all((site / "chapters" / f"{name}.html").is_file() for name in CHAPTERS)


def test_book_builds_from_git_with_one_executed_chapter(git_environment):
    """The files equal the wheel's, so executing one chapter is sufficient."""
    source = shutil.copytree(
        git_environment.package_directory / "_sources", git_environment.directory / "source"
    )
    for path in (source / "chapters").glob("*.ipynb"):
        if path.stem != QUICK_CHAPTER:
            notebook = nbformat.read(path, as_version=4)
            notebook.cells = [cell for cell in notebook.cells if cell.cell_type != "code"]
            nbformat.write(notebook, path)
    git_environment.run_program("rmtlib", "book", "site", "--source", source)
    site = git_environment.directory / "site"
    assert all((site / "chapters" / f"{name}.html").is_file() for name in CHAPTERS)
