"""The folder of a device page."""

from collections.abc import Mapping
from pathlib import Path

from ..ledger import Ledger, Writer


def require_free(out: Path, files: Mapping[str, bytes]) -> None:
    """Raise UsageError if a file that no earlier page wrote is in the way."""
    Ledger(out, Writer.PAGE).require_free(files)


def write_folder(out: Path, files: Mapping[str, bytes]) -> None:
    """Write the files in order, and remove those of an earlier page that aren't among them."""
    Ledger(out, Writer.PAGE).replace_all(files)
