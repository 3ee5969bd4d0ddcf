"""Location of the book's sources and chapters."""

from pathlib import Path

from . import PublishingError


def find_default_source() -> Path:
    """Return the copy of the book inside an installed wheel, or else the checkout."""
    package_directory = Path(__file__).resolve().parents[1]
    bundled_sources = package_directory / "_sources"
    return bundled_sources if bundled_sources.is_dir() else package_directory.parent


def find_chapters(source_directory: Path, names: list[str] | None = None) -> list[Path]:
    """Return the named chapters, or all. A name may be written ``chapters/NAME.ipynb`` too."""
    chapters = {path.stem: path for path in sorted((source_directory / "chapters").glob("*.ipynb"))}
    if not chapters or not (source_directory / "_config.yml").is_file():
        raise PublishingError(
            f"{source_directory.resolve()} is not a book: it needs _config.yml and "
            "chapters/*.ipynb. Name a checkout with --source."
        )
    stems = [name.removeprefix("chapters/").removesuffix(".ipynb") for name in names or chapters]
    for stem in stems:
        if stem not in chapters:
            raise PublishingError(f"no chapter {stem!r}; the chapters are {', '.join(chapters)}.")
    return [chapters[stem] for stem in stems]
