"""Transactional replacement of an output directory's generated files.

A manifest in the directory lists the files that rmtlib wrote. No other file is modified.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
lazy import fcntl  # absent on Windows

from . import PublishingError
from .signals import defer_signals

_MANIFEST_NAME = ".rmtlib-files"
_STAGING_NAME = ".rmtlib-new"  # inside the output directory, so that each move is an atomic rename
# The operating system or its file manager writes these into a directory that looks empty.
_SYSTEM_FILE = re.compile(r"\.DS_Store|\._.*|\.directory|Thumbs\.db|desktop\.ini|lost\+found")


def check_output_directory(directory: Path) -> None:
    """Raise unless `directory` is writable, and is new, empty or has a manifest."""
    existing_path = next(filter(os.path.lexists, (directory, *directory.absolute().parents)))
    if not existing_path.is_dir():
        kind = "a file" if existing_path.exists() else "a broken symbolic link"
        raise PublishingError(
            f"{existing_path} is {kind}; choose a new or empty directory for the output."
        )
    if not os.access(existing_path, os.W_OK | os.X_OK):
        raise PublishingError(f"{existing_path} is not writable; choose another directory.")
    paths = directory.iterdir() if directory.exists() else ()
    names = {path.name for path in paths} - {_STAGING_NAME}
    if _MANIFEST_NAME not in names and not all(map(_SYSTEM_FILE.fullmatch, names)):
        raise PublishingError(
            f"{directory} holds files that rmtlib did not write; choose a new or empty directory."
        )


def check_input_preserved(input_path: Path, output_directory: Path) -> None:
    """Raise if `input_path` is in the manifest, and so would be replaced."""
    generated_paths = (output_directory / name for name in _read_manifest(output_directory))
    if input_path.resolve() in map(Path.resolve, generated_paths):
        raise PublishingError(
            f"writing to {output_directory} would replace {input_path}; choose another directory."
        )


def replace_output(result_directory: Path, output_directory: Path) -> None:
    """Replace the files in the manifest of `output_directory` by those of `result_directory`.

    An error rolls the replacement back. Signals and concurrent runs wait until it is complete.
    """
    check_output_directory(output_directory)
    staging_directory = output_directory / _STAGING_NAME
    with defer_signals():
        output_directory.mkdir(parents=True, exist_ok=True)
        with _lock_directory(output_directory):
            shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed run
            try:
                _swap_files(result_directory, output_directory, staging_directory)
            except PermissionError as error:  # Windows raises it for a file that is open
                raise PublishingError(
                    f"cannot replace the output in {output_directory} ({error}); close any "
                    "program that has its files open, or choose another directory."
                ) from error
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)


def _swap_files(result_directory: Path, output_directory: Path, staging_directory: Path) -> None:
    existing_names = _list_files(output_directory)
    old_names = existing_names.intersection(_read_manifest(output_directory))
    new_names = _list_files(result_directory)
    for name in sorted(existing_names - old_names):
        # A user's file conflicts if the result has its path, or a file at one of its parents.
        if (result_directory / name).exists() or any(
            parent.as_posix() in new_names for parent in Path(name).parents
        ):
            raise PublishingError(
                f"{output_directory / name} was not written by rmtlib; move it away first."
            )
    # Write all file contents first, so that only renames and directory operations follow.
    staging_directory.mkdir()
    result_directory.copy(staging_directory / "files")
    for version, names in {
        "old": old_names,
        "union": old_names | new_names,
        "new": new_names,
    }.items():
        manifest = "".join(f"{name}\n" for name in sorted(names))
        (staging_directory / version).write_text(manifest, encoding="utf-8")

    # During the moves the manifest lists both versions, so that it is valid after a crash.
    manifest_path = output_directory / _MANIFEST_NAME
    (staging_directory / "union").replace(manifest_path)
    with ExitStack() as rollback:
        rollback.callback((staging_directory / "old").replace, manifest_path)
        for names, source, destination in (
            (old_names, output_directory, staging_directory / "backup"),
            (new_names, staging_directory / "files", output_directory),
        ):
            for name in sorted(names):
                _move_file(name, source, destination)
                rollback.callback(_move_file, name, destination, source)
        (staging_directory / "new").replace(manifest_path)
        rollback.pop_all()


def _move_file(name: str, source: Path, destination: Path) -> None:
    """Move the relative path `name`, and remove the subdirectories that this leaves empty."""
    (destination / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).replace(destination / name)
    with suppress(OSError):  # stop at the first non-empty parent
        for parent in Path(name).parents[:-1]:
            (source / parent).rmdir()


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive `flock` on the directory itself, which leaves no lock file behind.

    On Windows, and on network file systems without `flock`, proceed without a lock.
    """
    with ExitStack() as stack:
        if sys.platform != "win32":
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _read_manifest(directory: Path) -> list[str]:
    path = directory / _MANIFEST_NAME
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def _list_files(directory: Path) -> set[str]:
    """Return the relative paths of all files and symbolic links, except system files."""
    return {
        path.relative_to(directory).as_posix()
        for path in directory.rglob("*")
        if not path.is_dir(follow_symlinks=False) and not _SYSTEM_FILE.fullmatch(path.name)
    }
