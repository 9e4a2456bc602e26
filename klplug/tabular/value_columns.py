"""Selection of the value columns among fields such as open, close and volume, and of their asset names."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from klplug.errors import DataError
from klplug.tabular.options import ReaderOptions, SignalOptions
from klplug.tabular.table import Table, normalize_name
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName

DATE_HEADERS = ("date", "dates", "datetime", "timestamp", "tradedate", "datadate", "caldt", "datum", "fecha", "日期")
# Fields are listed in order of preference.
_ADJUSTED_FIELDS = ("adjclose", "adjustedclose", "closeadj", "adjcloseprice", "adjusted", "adjprice", "adjustedprice")
CLOSE_FIELDS = (*_ADJUSTED_FIELDS, "close", "closelast", "closeprice", "closingprice", "pxlast", "lastprice")
_PRICE_FIELDS = (*CLOSE_FIELDS, "price", "last", "settle")
_RETURN_FIELDS = ("ret", "return", "returns")
_OTHER_FIELDS = ("open", "high", "low", "volume", "vol", "bid", "ask")
# Two names that occur together only as fields of one asset.
_HIGH_LOW_PAIRS = (("high", "low"), ("h", "l"))
_OTHER_FIELD_PAIRS = (
    ("bid", "ask"),
    ("hoch", "tief"),
    ("haut", "bas"),
    ("máximo", "mínimo"),
    ("massimo", "minimo"),
    ("最高", "最低"),
    ("高値", "安値"),
)
_FIELD_PATTERN = r"adj(?:usted)?[\W_]*close|adjusted|close|price|open|high|low|volume|returns?"
_COMPOUND_NAME_PATTERN = re.compile(rf"(?i)\W*(?:({_FIELD_PATTERN})[\W_]+(.+?)|(.+?)[\W_]+({_FIELD_PATTERN}))[')]*")


class ValueColumns(NamedTuple):
    """The indices of the columns to read, the asset name of each, and notes on the selection."""

    columns: list[int]
    names: list[AssetName]
    notes: tuple[str, ...]
    close_columns: Mapping[AssetName, int] = MappingProxyType({})
    """The column of unadjusted closes of each asset whose selected field is an adjusted close."""


def select_value_columns(table: Table, options: ReaderOptions, columns: list[int], *, is_long: bool) -> ValueColumns:
    """Select one field per asset if a header row consists of field names; otherwise, all columns except volumes."""
    if isinstance(options, SignalOptions) and options.value_column is None:
        # No field is preferred: a column "return" next to a forecast is likely the outcome that it predicts.
        return ValueColumns(columns, _select_asset_names(table, columns), ())
    header = [[row[column] for column in columns] for row in table.header]
    if len(header) == 1 and not is_long:
        header = _split_compound_names(header[0]) or header
    if len(header) > 1:
        header = [_fill_merged_cells(row) for row in header]
    candidate_fields = _get_candidate_fields(options)
    for level in reversed(range(len(header))):
        if options.value_column:
            fields = [normalize_name(name) for name in header[level]]
            is_field_row = not set(candidate_fields).isdisjoint(fields)
        else:
            fields = [_normalize_field(name) for name in header[level]]
            is_field_row = _is_field_row(fields, candidate_fields, is_long=is_long)
        if is_field_row:
            return _select_by_field(table, columns, header, level, fields, candidate_fields)
    if options.value_column is not None:
        raise DataError(f"`value_column` {options.value_column!r} is not one of: {table.format_columns(columns)}")
    volume_columns = [
        column
        for column in columns
        if any(row[column].startswith("volume") or row[column].endswith("volume") for row in table.normalized_header)
    ]
    notes = (f"ignored {table.format_columns(volume_columns)}",) if volume_columns else ()
    columns = [column for column in columns if column not in volume_columns]
    return ValueColumns(columns, _select_asset_names(table, columns), notes)


def _get_candidate_fields(options: ReaderOptions) -> tuple[str, ...]:
    if options.value_column is not None:
        return (normalize_name(options.value_column),)
    if options.kind == "relatives":
        return ("relative", "relatives", *_PRICE_FIELDS)
    return (*_RETURN_FIELDS, *_PRICE_FIELDS) if options.is_return_kind else _PRICE_FIELDS


def _normalize_field(name: AssetName) -> str:
    """Normalize `name` without an ordinal prefix, a unit in parentheses or a pandas suffix (Close.1, Close_x)."""
    return normalize_name(re.sub(r"^\d\w?\. |\(.*\)$|\.\d+$|_[xy]$", "", str(name)))


def _is_field_row(fields: list[str], candidate_fields: Sequence[str], *, is_long: bool) -> bool:
    """Return whether the names are fields rather than assets. LOW and OPEN are also tickers, so one is not enough."""
    names = set(fields)
    other_field_count = len(names.intersection(_OTHER_FIELDS))
    # In a table of returns, Low and High can be the names of sorted portfolios.
    pairs = _OTHER_FIELD_PAIRS if "returns" in candidate_fields else (*_HIGH_LOW_PAIRS, *_OTHER_FIELD_PAIRS)
    if names.intersection(CLOSE_FIELDS) or (len(names) <= 12 and any(map(names.issuperset, pairs))):
        return True
    if names.intersection(candidate_fields) and (
        is_long or other_field_count or len(names) == 1 or names.intersection(_RETURN_FIELDS)
    ):
        return is_long or len(names) <= 12
    return other_field_count >= 3 and 2 * other_field_count >= len(names)


def _split_compound_names(names: list[AssetName]) -> list[list[AssetName]] | None:
    """Split names such as AAA_Close or "Close AAA" into a row of assets and a row of fields, if applicable."""
    if {_normalize_field(name) for name in names}.intersection(CLOSE_FIELDS):
        return None
    pairs = [
        (match[2] or match[3], match[1] or match[4])
        if (match := _COMPOUND_NAME_PATTERN.fullmatch(name))
        else (name, "?")
        for name in map(str, names)
    ]
    field_counts = Counter(asset for asset, _ in set(pairs))
    if not any(field_counts[asset] > 1 and normalize_name(field) in _PRICE_FIELDS for asset, field in pairs):
        return None
    return [[asset for asset, _ in pairs], [field for _, field in pairs]]


def _fill_merged_cells(row: list[AssetName]) -> list[AssetName]:
    """Forward-fill empty names, since a merged cell stores its name only in its first column."""
    filled = row[:1]
    for name in row[1:]:
        filled.append(filled[-1] if name == "" else name)
    return filled


def _select_by_field(
    table: Table,
    columns: list[int],
    header: list[list[AssetName]],
    field_level: int,
    fields: list[str],
    candidate_fields: Sequence[str],
) -> ValueColumns:
    """Select each asset's most preferred nonempty field. `fields` is `header[field_level]`, normalized."""
    field_row = header[field_level]
    matches = [index for index, field in enumerate(fields) if field in candidate_fields]
    if not matches:
        raise _make_ambiguous_column_error(table, columns)
    if len(header) == 1 and len(candidate_fields) > 1 and _has_tickers_among_fields(field_row, fields):
        raise DataError(
            f"{field_row[matches[0]]!r} is a field name, but the other columns appear to be other assets: "
            f"{table.format_columns(columns)}; name it after its asset, or pass `value_column` to read only that column"
        )

    # The asset names are the lowest other header row that makes each (asset, field) pair unique.
    name_rows = [[row[index] for index in matches] for row in reversed(header) if row is not field_row]
    name_rows = [
        row for row in name_rows if "" not in row and not any(_normalize_field(name) in _PRICE_FIELDS for name in row)
    ]
    is_custom_field = len(candidate_fields) == 1 and candidate_fields[0] not in (*_PRICE_FIELDS, *_RETURN_FIELDS)
    default_names = [(field_row[index] if is_custom_field else "") or table.name for index in matches]
    for names in (*name_rows, default_names):
        if len({(name, fields[index]) for name, index in zip(names, matches, strict=True)}) == len(matches):
            break
    else:
        raise DataError(f"several columns are named {field_row[matches[0]]!r}; name each after its asset")

    indices_by_asset: dict[AssetName, list[int]] = {}
    for name, index in zip(names, matches, strict=True):
        indices_by_asset.setdefault(name, []).append(index)

    def rank_field(index: int) -> tuple[bool, int]:
        return bool(table.cells[columns[index]].isna().all()), candidate_fields.index(fields[index])

    selected = [min(indices, key=rank_field) if indices[1:] else indices[0] for indices in indices_by_asset.values()]
    note = f"column {format_list(list(dict.fromkeys(repr(field_row[index]) for index in selected)))}"
    close_columns = {
        name: columns[min(indices, key=rank_field)]
        for name, index in zip(indices_by_asset, selected, strict=True)
        if fields[index] in _ADJUSTED_FIELDS
        and (indices := [other for other in indices_by_asset[name] if fields[other] not in _ADJUSTED_FIELDS])
    }
    return ValueColumns([columns[index] for index in selected], list(indices_by_asset), (note,), close_columns)


def _has_tickers_among_fields(names: list[AssetName], fields: list[str]) -> bool:
    """Detect a header such as "Close, MSFT, IBM": uppercase names are tickers unless every name is uppercase."""
    other_names = [
        str(name) for name, field in zip(names, fields, strict=True) if name != "" and field not in _PRICE_FIELDS
    ]
    has_only_tickers = all(
        name.isupper() and normalize_name(name) not in (*_OTHER_FIELDS, *_RETURN_FIELDS) for name in other_names
    )
    return bool(other_names) and has_only_tickers and not all(str(name).isupper() for name in names)


def _select_asset_names(table: Table, columns: list[int]) -> list[AssetName]:
    """Return the header row with the most distinct names; ties go to a row with a date header, then to the last."""
    if not table.header:
        return list(range(len(columns)))
    rows = [[row[column] for column in columns] for row in table.header]
    has_date_header = [not set(row).isdisjoint(DATE_HEADERS) for row in table.normalized_header]
    return rows[max(range(len(rows)), key=lambda level: (len(set(rows[level]) - {""}), has_date_header[level], level))]


def check_single_value_column(table: Table, columns: list[int]) -> None:
    """Raise `DataError` if `columns` has more than one element."""
    if len(columns) > 1:
        raise _make_ambiguous_column_error(table, columns)


def _make_ambiguous_column_error(table: Table, columns: list[int]) -> DataError:
    if not table.header:
        return DataError(f"there is no header to identify the price among {len(columns)} columns; add one")
    return DataError(
        f"the value column is ambiguous; pass `value_column` with one of: {table.format_columns(columns)} "
        "(or rename them, if they are assets)"
    )
