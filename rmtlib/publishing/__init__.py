"""Execution and rendering of notebooks. The submodules need the `[report]` or `[book]` extra."""


class PublishingError(Exception):
    """An error that the user can correct. The command line prints it without a traceback."""
