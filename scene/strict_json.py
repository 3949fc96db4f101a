"""JSON objects in which nothing is ambiguous."""

import json
from pathlib import Path
from typing import Any

from vggs.utils.files import reading


def read_object(path: Path) -> dict[str, Any]:
    with reading(path, RecursionError):
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_conflicts)
        if not isinstance(content, dict):
            raise ValueError('it must hold one object, {"key": value, ...}')
    return content


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content and content[key] != value:
            raise ValueError(f"{key!r} is given twice, with different values; keep one")
        content[key] = value
    return content
