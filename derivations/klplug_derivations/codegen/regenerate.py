"""Regeneration of the generated files in a source checkout."""

from collections.abc import Iterator
from pathlib import Path

from klplug.errors import OutputError
from klplug.utils.files import write_atomically
from klplug_derivations.codegen.coefficients import generate_coefficients_source

COEFFICIENTS_PATH = Path("plugins/klplug_builtin/kl/coefficients.py")
LEMMAS_PAGE_PATH = Path("docs/lemmas.md")
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


def _find_checkout_root(directory: Path) -> Path:
    """Return the ancestor of `directory` that is the checkout from which this package was imported."""
    for root in (directory.resolve(), *directory.resolve().parents):
        if root / "derivations" / _PACKAGE_DIRECTORY.name == _PACKAGE_DIRECTORY:
            return root
    raise OutputError(
        f"the directory {directory} is not inside a checkout that contains {_PACKAGE_DIRECTORY}, so nothing was "
        "written; change to the klplug checkout that is installed in editable mode"
    )


def _update_file(path: Path, text: str) -> tuple[Path, bool]:
    is_stale = not path.is_file() or path.read_bytes() != text.encode()
    if is_stale:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(text.encode())
    return path, is_stale


def regenerate_files(directory: Path) -> Iterator[tuple[Path, bool]]:
    """Regenerate the files of the checkout that contains `directory`; yield each path and whether it changed."""
    root = _find_checkout_root(directory)
    yield _update_file(root / COEFFICIENTS_PATH, generate_coefficients_source())
    # Imported late: this module imports the kernels, which can fail while the coefficients are stale.
    from klplug_derivations.codegen.lemmas_page import generate_lemmas_page

    yield _update_file(root / LEMMAS_PAGE_PATH, generate_lemmas_page())
