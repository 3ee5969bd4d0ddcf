"""Reading and writing of notebook files, and access to their cells' tags and outputs."""

from pathlib import Path

import nbformat
from nbformat import NotebookNode

from . import PublishingError


def read_notebook(path: Path) -> NotebookNode:
    try:
        return nbformat.read(path, as_version=4)
    except (ValueError, nbformat.ValidationError) as error:
        raise PublishingError(f"{path} is not a valid notebook; repair or remove it.") from error


def write_notebook(notebook: NotebookNode, path: Path) -> None:
    """Write a notebook atomically, with LF line endings on every platform."""
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.tmp")
    try:
        temporary_path.write_text(nbformat.writes(notebook) + "\n", encoding="utf-8", newline="\n")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def has_tag(cell: NotebookNode, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def get_stdout(cell: NotebookNode) -> str:
    """Return a code cell's standard output, which excludes warnings and progress bars."""
    return "".join(output.text for output in cell.outputs if output.get("name") == "stdout")
