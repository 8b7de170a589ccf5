"""Reading users' text and YAML files, and finding the bundled ones."""

from pathlib import Path
from typing import Any

import yaml

from rafpn.errors import InputError

MOST_TEXT_BYTES = 2**31
_PACKAGE = Path(__file__).parent
BUNDLE = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent  # a wheel, or a checkout


def read_text(file: Path) -> str:
    if file.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{file} is over the limit of {MOST_TEXT_BYTES // 2**30} GiB for a text file")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_yaml(file: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(read_text(file))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{file}:{mark.line + 1}" if mark else file
        raise InputError(f"{where}: invalid YAML: {getattr(error, 'problem', error)}") from None
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold `key: value` lines")
    return content


def peek_yaml(file: Path) -> dict[str, Any]:
    """A look at a file that may be Ultralytics' business alone, which then also reports what is wrong with it."""
    try:
        return read_yaml(file) if file.suffix.lower() in (".yaml", ".yml") else {}
    except InputError:
        return {}


def bundled(kind: str) -> dict[str, Path]:
    """The YAMLs that we ship in `models` or `data`, by file name."""
    return {file.name: file for file in sorted((BUNDLE / kind).rglob("*.yaml"))}


def locate(name: Path, kind: str) -> Path | None:
    """The user's own file, else the bundled one that a bare name or a path like `models/x.yaml` means."""
    if name.is_file():
        return name
    file = bundled(kind).get(name.name)
    return file if file and not name.is_absolute() and file.parts[-len(name.parts) :] == name.parts else None
