"""Formatting of JSON documents."""

import json
import math
from typing import Any


def format_json(document: Any) -> str:
    """Return `document` as indented JSON, with null for NaN and infinity."""
    return json.dumps(_replace_nonfinite(document), indent=2, allow_nan=False, default=str)


def _replace_nonfinite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_nonfinite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_nonfinite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
