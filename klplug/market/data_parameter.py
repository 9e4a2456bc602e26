"""The base class of the arrays that a strategy takes as parameters."""

import base64
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from klplug.tabular.table import normalize_name
from klplug.utils.typing import AssetName, FloatArray, IntArray

MAX_TEXT_VALUE_COUNT = 100
"""A larger array is identified in text by its digest."""


@dataclass(frozen=True, eq=False, repr=False)
class DataParameter:
    """An immutable array with labels. Two are equal if their contents are."""

    kind: ClassVar[str]
    values: FloatArray

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.array(self.values, np.float64, order="C"))
        self.values.flags.writeable = False

    @cached_property
    def digest(self) -> str:
        """The hexadecimal SHA-256 of the values and labels."""
        hasher = hashlib.sha256(self.kind.encode())
        for value in (getattr(self, field.name) for field in fields(self) if field.compare):
            is_array = isinstance(value, np.ndarray)
            hasher.update(json.dumps(value.shape if is_array else value).encode())
            hasher.update(value.tobytes() if is_array else b"")
        return hasher.hexdigest()

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a JSON value, for a state file."""
        return {field.name: _encode_field(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> Self:
        """Invert `to_json`."""
        return cls(**{name: _decode_field(value) for name, value in document.items()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DataParameter) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __str__(self) -> str:
        return f"<{'x'.join(map(str, self.values.shape))} values {self.digest[:12]}>"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


def _encode_field(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.str, "shape": value.shape, "base64": base64.b64encode(value.tobytes()).decode()}
    return value


def _decode_field(value: Any) -> Any:
    if isinstance(value, dict):
        return np.frombuffer(base64.b64decode(value["base64"]), value["dtype"]).reshape(value["shape"])
    return tuple(value) if isinstance(value, list) else value


def match_names(names: Sequence[AssetName], assets: Sequence[AssetName]) -> IntArray:
    """Return the index in `assets` of each name, or -1.

    A name without an exact match may differ in case and punctuation, if that leaves one candidate.
    """
    exact_indices = {str(asset): index for index, asset in enumerate(assets)}
    indices = np.array([exact_indices.get(str(name), -1) for name in names], np.int64)
    if (indices < 0).any():
        candidates: dict[str, list[int]] = {}
        for index in np.setdiff1d(np.arange(len(assets)), indices).tolist():
            candidates.setdefault(normalize_name(assets[index]), []).append(index)
        for position in np.flatnonzero(indices < 0).tolist():
            if len(matches := candidates.pop(normalize_name(names[position]), [])) == 1:
                indices[position] = matches[0]
    return indices
