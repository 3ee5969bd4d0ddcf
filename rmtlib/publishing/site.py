"""Rendering of executed sources with Jupyter Book."""

import os
import subprocess
import sys
from pathlib import Path

from . import PublishingError

_JUPYTER_BOOK_COMMAND = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()"]


def render_site(build_directory: Path) -> Path:
    """Render the book in `build_directory`, and return the directory of its HTML files."""
    print("Rendering the book", file=sys.stderr)
    return run_jupyter_book(build_directory, "html")


def run_jupyter_book(build_directory: Path, builder: str) -> Path:
    """Run the ``html`` or ``latex`` builder with warnings as errors. Return its output's path."""
    root = build_directory.resolve()
    options = ["--toc", str(root / "book" / "_toc.yml"), "-W", "-n", "--keep-going", "-q"]
    # The book's own Sphinx extensions are imported from its sources.
    paths = [str(root / "book" / "_ext"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    process = subprocess.run(
        [*_JUPYTER_BOOK_COMMAND, "build", str(root), "--builder", builder, *options],
        cwd=root,
        env=os.environ | {"PYTHONUTF8": "1", "PYTHONPATH": os.pathsep.join(filter(None, paths))},
        capture_output=True,
        encoding="utf-8",
    )
    if process.returncode:
        # The build directory is temporary, so make the paths in the log relative.
        log = process.stderr.replace(f"{root}{os.sep}", "").strip()
        raise PublishingError(f"Jupyter Book could not render the book.\n{log}")
    return root / "_build" / builder


def write_index_redirect(site_directory: Path, page: str) -> None:
    """Make the site's ``index.html`` redirect to `page`."""
    redirect = f'<meta http-equiv="Refresh" content="0; url={page}" />\n'
    (site_directory / "index.html").write_text(redirect, encoding="utf-8")
