import pytest

from rmtlib.report.tables import read_table


@pytest.fixture
def read_csv(tmp_path):
    """A function that writes a string or a DataFrame to a CSV file, and calls `read_table`."""

    def write_and_read_csv(content, **options):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(options.get("encoding") or "utf-8"))
        return read_table(path, **options)

    return write_and_read_csv
