"""The options of `read_table`, and their validation."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The normalized arguments of `read_table`. None means that an option was not given."""

    target: str | None
    task: str | None
    sep: str | None
    decimal: str | None
    skip_rows: int | None
    encoding: str | None
    header: bool | None
    sheet: str | None
    transpose: bool
    group: str | None  # "" disables the detection
    drop: list[str]
    na_values: list[str] | None

    def __post_init__(self) -> None:
        if self.task not in (None, "classes", "numbers"):
            raise ValueError(f"--task is classes or numbers, not {self.task!r}.")
        if self.task and not self.target:
            raise ValueError("--task needs a --target.")
        if self.sep and (len(self.sep.encode()) != 1 or self.sep in '"\r\n'):
            raise ValueError(
                f"--sep is one ASCII character, or the word tab or space, not {self.sep!r}."
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is a point or a comma, not {self.decimal!r}.")
        if self.skip_rows is not None and (
            not isinstance(self.skip_rows, int) or self.skip_rows < 0
        ):
            raise ValueError(f"--skip-rows is a number of lines, not {self.skip_rows!r}.")
        if self.header not in (None, True, False):
            raise ValueError(f"header is True, False or None, not {self.header!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f"unknown --encoding {self.encoding!r}; try cp1252 or utf-16."
            ) from None
