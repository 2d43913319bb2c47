"""Text that is safe to show, and JSON that any parser accepts."""

import json
import math
import re
from collections.abc import Mapping
from datetime import date
from typing import Any

# Control codes, line separators and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    r"""Text that cannot move the cursor, change colour or start a new line.

    >>> print(inert("flat\x1b[2J 7"))
    flat\x1b[2J 7
    """
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def to_json(value: object, indent: int | None = None) -> str:
    """NaN and infinity become null, stamps ISO 8601 and arrays lists.

    >>> to_json({"mae": float("nan"), "day": date(2024, 3, 1)})
    '{"mae": null, "day": "2024-03-01"}'
    """
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return value.isoformat() if isinstance(value, date) else value
