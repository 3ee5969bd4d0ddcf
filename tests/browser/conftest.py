"""The browser tests need a built book, so they run only when named: ``pytest tests/browser``."""

from pathlib import Path


def pytest_ignore_collect(config):
    requested_paths = (config.invocation_params.dir / argument for argument in config.args)
    test_directory = Path(__file__).resolve().parent
    is_requested = any(path.resolve().is_relative_to(test_directory) for path in requested_paths)
    return None if is_requested else True
