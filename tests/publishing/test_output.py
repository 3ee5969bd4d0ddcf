"""Replacement of an output directory: conflicts, rollback, signals and concurrency."""

import errno
import fcntl
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rmtlib.publishing import PublishingError
from rmtlib.publishing.output import check_output_directory, replace_output
from rmtlib.publishing.signals import raise_on_signals


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def read_visible_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_generated_files_are_replaced_and_user_files_kept(tmp_path):
    output_directory = tmp_path / "new" / "output"
    replace_output(
        write_files(tmp_path / "1", {"a": "1", "old/deep/b": "1", "c/d": "1"}), output_directory
    )
    write_files(output_directory, {"c/notes": "user data"})
    replace_output(write_files(tmp_path / "2", {"a": "2"}), output_directory)
    assert read_visible_files(output_directory) == {"a": "2", "c/notes": "user data"}
    assert not (output_directory / "old").exists()


@pytest.mark.parametrize("new_file", ["notes", "notes/page"])
def test_conflicting_user_file_aborts_replacement(tmp_path, new_file):
    output_directory = tmp_path / "output"
    replace_output(write_files(tmp_path / "1", {"a": "1"}), output_directory)
    write_files(output_directory, {"notes": "user data"})
    with pytest.raises(PublishingError, match="notes was not written by rmtlib"):
        replace_output(write_files(tmp_path / "2", {"a": "2", new_file: "2"}), output_directory)
    assert read_visible_files(output_directory) == {"a": "1", "notes": "user data"}


@pytest.mark.parametrize(
    ("relative_path", "message"),
    [(".", "did not write"), ("notes", "is a file"), ("notes/a", "is a file")],
)
def test_invalid_output_directory_raises(tmp_path, relative_path, message):
    with pytest.raises(PublishingError, match=message):
        check_output_directory(write_files(tmp_path, {"notes": "user data"}) / relative_path)


def test_broken_symlink_raises(tmp_path):
    (tmp_path / "output").symlink_to(tmp_path / "gone")
    with pytest.raises(PublishingError, match="a broken symbolic link"):
        check_output_directory(tmp_path / "output")


@pytest.fixture
def versions(tmp_path):
    """Two overlapping results, their expected outputs, and an output that holds the first."""
    files = [{f"d{j % 5}/{j + 20 * k}": str(k) for j in range(60)} for k in range(2)]
    result_directories = [
        write_files(tmp_path / str(k), version) for k, version in enumerate(files)
    ]
    replace_output(result_directories[0], tmp_path / "output")
    write_files(tmp_path / "output", {"user_file": "user data"})
    return (
        result_directories,
        [version | {"user_file": "user data"} for version in files],
        tmp_path / "output",
    )


def list_hidden_names(output_directory):
    return [path.name for path in output_directory.glob(".*")]


@pytest.fixture
def default_sigint_handler():
    """A shell starts a background job with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_is_deferred_until_replacement_completes(versions, monkeypatch, signal_number):
    (_, new_result), expected, output_directory = versions
    replace = Path.replace
    monkeypatch.setattr(
        Path, "replace", lambda *paths: (os.kill(os.getpid(), signal_number), replace(*paths))
    )
    with pytest.raises(KeyboardInterrupt), raise_on_signals():
        replace_output(new_result, output_directory)
    assert (read_visible_files(output_directory), list_hidden_names(output_directory)) == (
        expected[1],
        [".rmtlib-files"],
    )


def test_full_disk_keeps_old_output(versions):
    (_, new_result), expected, output_directory = versions
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large") as exception_info:
            replace_output(new_result, output_directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(exception_info.value).count("File too large") == 1
    assert (read_visible_files(output_directory), list_hidden_names(output_directory)) == (
        expected[0],
        [".rmtlib-files"],
    )


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", "desktop.ini", "._.DS_Store"])
def test_system_files_are_ignored_and_kept(tmp_path, name):
    output_directory = write_files(tmp_path / "output", {name: "metadata"})
    replace_output(
        write_files(tmp_path / "1", {"a": "1", name: "from the sources"}), output_directory
    )
    assert [(output_directory / file_name).read_text() for file_name in ("a", name)] == [
        "1",
        "metadata",
    ]


def test_replacement_works_without_flock(versions, monkeypatch):
    (_, new_result), expected, output_directory = versions

    def refuse_lock(descriptor, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse_lock)
    replace_output(new_result, output_directory)
    assert (read_visible_files(output_directory), list_hidden_names(output_directory)) == (
        expected[1],
        [".rmtlib-files"],
    )


# These are in the old output only, in both, and in the new one only.
@pytest.mark.parametrize("locked_name", ["d4/4", "d3/33", "d4/79"])
def test_locked_file_rolls_back_replacement(versions, monkeypatch, locked_name):
    (_, new_result), expected, output_directory = versions
    paths, manifest = (
        set(output_directory.rglob("*")),
        (output_directory / ".rmtlib-files").read_text(),
    )
    replace = Path.replace

    def replace_unless_locked(source, destination):
        if output_directory / locked_name in (
            source,
            destination,
        ):  # as Windows does while a file is open
            raise PermissionError(
                errno.EACCES, "Access is denied", str(output_directory / locked_name)
            )
        return replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    with pytest.raises(PublishingError, match=f"{locked_name}.*close any program"):
        replace_output(new_result, output_directory)
    assert (read_visible_files(output_directory), set(output_directory.rglob("*"))) == (
        expected[0],
        paths,
    )
    assert (output_directory / ".rmtlib-files").read_text() == manifest


def test_file_and_directory_can_replace_each_other(tmp_path):
    output_directory = tmp_path / "output"
    for index, files in enumerate([{"a": "1", "b/c": "1"}, {"a/c": "2", "b": "2"}]):
        replace_output(write_files(tmp_path / str(index), files), output_directory)
        assert read_visible_files(output_directory) == files


@pytest.mark.slow
def test_concurrent_replacements_leave_one_complete_output(versions):
    result_directories, expected, output_directory = versions
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda directory: replace_output(directory, output_directory),
                result_directories * 10,
            )
        )
    assert read_visible_files(output_directory) in expected
