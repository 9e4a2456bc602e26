"""The options that override table inference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral

from klplug.errors import ParameterError, make_unknown_name_error

_KINDS = ("prices", "relatives", "returns", "percent")
_DATE_ORDERS = ("dmy", "mdy", "ymd")
_JUMP_TREATMENTS = ("keep", "ignore")


@dataclass(frozen=True)
class ReaderOptions:
    """The keyword arguments of `read_market`. An option that is None is inferred."""

    kind: str | None = None
    date_column: str | None = None
    asset_column: str | None = None
    value_column: str | None = None
    date_order: str | None = None
    exclude: str | Sequence[str] | None = None
    jumps: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    drop_time: bool = False

    def __post_init__(self) -> None:
        if self.kind not in (None, *_KINDS):
            raise make_unknown_name_error("`kind`", self.kind, _KINDS)
        if self.date_order not in (None, *_DATE_ORDERS):
            raise make_unknown_name_error("`date_order`", self.date_order, _DATE_ORDERS)
        if self.jumps not in (None, *_JUMP_TREATMENTS):
            raise make_unknown_name_error("`jumps`", self.jumps, _JUMP_TREATMENTS)
        if not isinstance(self.drop_time, bool):
            raise ParameterError(f"`drop_time` must be True or False, got {self.drop_time!r}")
        if self.exclude is not None:
            is_collection = isinstance(self.exclude, Iterable) and not isinstance(self.exclude, str | bytes)
            names = tuple(self.exclude) if is_collection else (self.exclude,)
            if not all(isinstance(name, str | Integral) for name in names):
                raise ParameterError(f"`exclude` must be a name or a sequence of names, got {self.exclude!r}")
            object.__setattr__(self, "exclude", tuple(map(str, names)))

    @property
    def excluded_names(self) -> tuple[str, ...]:
        """The names in `exclude`."""
        return tuple(self.exclude or ())

    @property
    def is_price_kind(self) -> bool:
        """Whether the values are prices."""
        return self.kind in (None, "prices")

    @property
    def total_loss_value(self) -> float:
        """The value that implies a price of 0."""
        return {"returns": -1.0, "percent": -100.0}.get(self.kind or "prices", 0.0)

    @property
    def is_return_kind(self) -> bool:
        """Whether the values are simple returns, as fractions or as percentages."""
        return self.kind in ("returns", "percent")


@dataclass(frozen=True)
class SignalOptions(ReaderOptions):
    """The options for a table of arbitrary numbers. As for returns, they may be negative or written as percentages."""

    kind: str | None = "returns"

    @property
    def total_loss_value(self) -> float:
        """A bound below every valid number."""
        return -1e300
