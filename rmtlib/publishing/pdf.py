"""Typesetting the book with XeLaTeX."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from . import PublishingError
from .site import run_jupyter_book

_DEBIAN_PACKAGES = "latexmk texlive-xetex texlive-fonts-recommended fonts-lmodern fonts-dejavu"


def check_tex_installed() -> None:
    """Raise with installation advice unless latexmk and xelatex are on PATH."""
    if missing_programs := [name for name in ("latexmk", "xelatex") if not shutil.which(name)]:
        raise PublishingError(
            f"the PDF needs {' and '.join(missing_programs)} from TeX Live; "
            f"on Debian or Ubuntu, run apt-get install {_DEBIAN_PACKAGES}"
        )


def render_pdf(build_directory: Path) -> Path:
    """Typeset the book, and return the PDF's path. This modifies the copy of ``_config.yml``."""
    print("Typesetting the book", file=sys.stderr)
    config = yaml.safe_load((build_directory / "_config.yml").read_text(encoding="utf-8"))
    config["latex"] = {"latex_documents": {"targetname": "book.tex"}}
    config["sphinx"]["config"]["extensions"].append("printed_book")  # in book/_ext
    (build_directory / "_config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")

    latex_directory = run_jupyter_book(build_directory, "latex")
    process = subprocess.run(
        ["latexmk", "-norc", "-xelatex", "-interaction=nonstopmode", "-halt-on-error", "book.tex"],
        cwd=latex_directory,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if process.returncode:
        error_match = re.search(r"^! (.*\n){1,12}", process.stdout, re.MULTILINE)
        cause = error_match[0] if error_match else process.stderr[-1000:]
        raise PublishingError(f"XeLaTeX could not typeset the book.\n{cause.strip()}")
    # TeX omits a character that the font lacks, and reports it only in the log.
    log = (latex_directory / "book.log").read_text(encoding="utf-8", errors="replace")
    if missing_characters := sorted(set(re.findall(r"Missing character: There is no (\S+)", log))):
        print(f"rmtlib: the PDF's fonts lack {' '.join(missing_characters)}", file=sys.stderr)
    return latex_directory / "book.pdf"
