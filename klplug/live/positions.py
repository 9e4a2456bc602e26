"""Reading a list of assets with one number each: the positions of an account, or quotes."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klplug.errors import DataError, make_unknown_name_error
from klplug.io.errors import wrap_read_errors
from klplug.io.file_reader import load_file
from klplug.market.data_parameter import match_names
from klplug.tabular.number_parser import detect_decimal_mark, is_number, parse_numbers
from klplug.tabular.options import ReaderOptions
from klplug.tabular.table import Table, clean_label, convert_to_table, normalize_name
from klplug.utils.formatting import format_list
from klplug.utils.typing import AssetName, FloatArray

CASH = "cash"
# Headers are listed in order of preference.
_ASSET_HEADERS = ("asset", "symbol", "ticker", "instrument", "financialinstrument", "security", "stock", "code", "name")
_QUANTITY_HEADERS = ("quantity", "qty", "shares", "position", "units", "holding", "holdings")
_PRICE_HEADERS = ("price", "lastprice", "last", "close")
_VALUE_HEADERS = ("value", "marketvalue", "mktval", "currentvalue", "balance", "amount")
_SIDE_HEADERS = ("side", "longshort", "ls", "direction")
_CURRENCY_HEADERS = ("currency", "ccy")
_DATE_HEADERS = ("date", "asof", "asofdate", "reportdate", "positiondate")
_SHORT_SIDES = ("short", "s", "sell")
_CASH_PATTERN = re.compile(r"cash(?:balance|(?:and)?(?:cash)?(?:investments|equivalents)|(usd|eur|gbp|chf|jpy))?")
_TOTAL_NAMES = ("total", "totals", "accounttotal", "grandtotal")


class _Entry(NamedTuple):
    name: str
    number: float
    value: float
    """The number in a column of market values, in which brokers list cash."""
    cell: Any
    currency: str
    date: str


class Positions(NamedTuple):
    """The shares of each asset, the cash, and the names of the positions that have no price because of a revision."""

    quantities: FloatArray
    cash: float
    removed_names: list[str]


def read_positions(source: Any, assets: Sequence[AssetName], former_names: Mapping[str, AssetName | None]) -> Positions:
    """Read the argument `holdings`, and sum the rows of each asset.

    `former_names` has the current name of each asset that was renamed, and None for one that was removed.
    """
    label = _get_label("holdings", source)
    entries = _read_entries(label, source, _QUANTITY_HEADERS)
    if len(dates := {entry.date for entry in entries if entry.date and not math.isnan(entry.number)}) > 1:
        raise DataError(
            f"{label} has positions of several dates: {format_list(sorted(dates))}; keep the latest date's rows, or "
            "remove the column of dates to sum all rows"
        )
    names = [*assets, *(name for name in former_names if name not in set(map(str, assets)))]
    distinct_names = list(dict.fromkeys(entry.name for entry in entries))
    # Each name is matched alone, since two rows may spell one asset differently.
    indices = {str(name): index for index, name in enumerate(names)}
    indices |= {name: int(match_names([name], names)[0]) for name in distinct_names if name not in indices}
    quantities, cash_amounts, cash_currencies, removed_names = np.zeros(len(assets)), [], set(), []
    for name, quantity, value, cell, currency, _ in entries:
        is_ticker = name != CASH and name in names  # CASH is also a ticker
        if cash_match := None if is_ticker else _CASH_PATTERN.fullmatch(normalize_name(name)):
            quantity = (
                value if math.isnan(quantity) or abs(value) > 0 else quantity
            )  # a broker's quantity can be 0 or 1
        elif indices[name] < 0 and (quantity == 0 or not cell or normalize_name(name) in _TOTAL_NAMES):
            continue
        if not math.isfinite(quantity):
            raise DataError(f"{label}: the quantity of {name} is {cell!r:.60}, which is not a number")
        if cash_match:
            cash_amounts.append(quantity)
            if quantity and (currency := cash_match[1] or currency):
                cash_currencies.add(currency.upper())
        elif (index := indices[name]) < 0:
            error = make_unknown_name_error(f"asset in {label}", name, list(map(str, assets[:20])))
            raise DataError(f"{error}; correct the name, or remove the row if the strategy does not manage it")
        elif index < len(assets):
            quantities[index] += quantity
        elif (current_name := former_names[str(names[index])]) is not None:
            quantities[assets.index(current_name)] += quantity
        elif quantity:
            removed_names.append(name)
    if not cash_amounts:
        raise DataError(f"{label} has no row named cash; add one with the amount in currency, or 0")
    if len(cash_currencies) > 1:
        raise DataError(
            f"{label} has cash in several currencies: {format_list(sorted(cash_currencies))}; give one amount in the "
            "currency of the prices"
        )
    return Positions(quantities, math.fsum(cash_amounts), removed_names)


def read_prices(source: Any, assets: Sequence[AssetName]) -> FloatArray:
    """Read the argument `prices`. The result is NaN for an asset that it omits."""
    label = _get_label("prices", source)
    entries = [entry for entry in _read_entries(label, source, _PRICE_HEADERS) if entry.cell]
    indices, prices = match_names([entry.name for entry in entries], assets), np.full(len(assets), np.nan)
    if not (indices >= 0).any():
        raise DataError(f"{label} has none of the assets {format_list(assets)}")
    for index, entry in zip(indices.tolist(), entries, strict=True):
        if index >= 0:
            if not 0 < entry.number < math.inf:
                raise DataError(f"{label}: the price of {entry.name} is {entry.cell!r:.60}; it must be positive")
            if not math.isnan(prices[index]):
                raise DataError(f"{label} has several prices of {entry.name}; keep the latest")
            prices[index] = entry.number
    return prices


def _get_label(keyword: str, source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else keyword


def _read_entries(label: str, source: Any, number_headers: Sequence[str]) -> list[_Entry]:
    with wrap_read_errors(label):
        if isinstance(source, Mapping | pd.Series):
            source = pd.DataFrame(list(source.items()), columns=["asset", number_headers[0]], dtype=object)
        if isinstance(source, str | os.PathLike):
            tables = load_file(Path(source).expanduser(), ReaderOptions()).tables
        else:
            tables = [convert_to_table(source)]
        if len(tables) > 1:
            raise DataError(f"there are several sheets: {format_list([table.name for table in tables])}; keep one")
        return list(_iter_entries(tables[0], number_headers))


def _iter_entries(table: Table, number_headers: Sequence[str]) -> Iterator[_Entry]:
    # The reader takes a first row without a valid number for a header, so the header rows are searched as data.
    rows = pd.DataFrame([*table.header, *table.cells.to_numpy(object).tolist()], dtype=object)
    for index, row in enumerate(rows.head(len(table.header) + 1).to_numpy().tolist()):
        headers = [normalize_name(re.sub(r"\(.*\)", "", str(cell))) for cell in row]
        if (number_column := _find_column(headers, number_headers)) is not None:
            asset_column = _find_column(headers, _ASSET_HEADERS) or 0
            rows = rows[index + 1 :]
            break
    else:
        asset_column, number_column, headers = 0, 1, ["asset", number_headers[0]]
        if rows.shape[1] != 2 or table.normalized_header not in ([], [["", "0"]]):  # the latter is from Series.to_csv
            number_column = 0
        rows = rows[len(table.header) :]
    if asset_column == number_column:
        raise DataError(f"expected the columns asset and {number_headers[0]}, got: {table.format_columns(table.cells)}")
    _check_row_lengths(rows, headers, asset_column)
    numbers, value_column = _parse_column(rows[number_column], table), _find_column(headers, _VALUE_HEADERS)
    values = np.full(len(rows), np.nan) if value_column is None else _parse_column(rows[value_column], table)
    text_columns = (_find_column(headers, names) for names in (_SIDE_HEADERS, _CURRENCY_HEADERS, _DATE_HEADERS))
    texts = (_get_texts(rows, column) for column in (asset_column, number_column, *text_columns))
    for number, value, name, cell, side, currency, date in zip(numbers.tolist(), values.tolist(), *texts, strict=True):
        if name or not math.isnan(number):
            is_short = number_headers is _QUANTITY_HEADERS and side.lower() in _SHORT_SIDES
            amounts = (-abs(number), -abs(value)) if is_short else (number, value)
            yield _Entry(name, *amounts, cell.strip("-"[: math.isnan(number)]), currency, date)


def _check_row_lengths(rows: pd.DataFrame, headers: list[str], asset_column: int) -> None:
    """Reject a number after the last header: an unquoted comma has split a cell, so "25,000" would be read as 25."""
    for column in range(max(index for index, header in enumerate(headers) if header) + 1, rows.shape[1]):
        for name, text in zip(_get_texts(rows, asset_column), _get_texts(rows, column), strict=True):
            if is_number(text):
                raise DataError(f"the row of {name} has more cells than the header; remove the commas from its numbers")


def _get_texts(rows: pd.DataFrame, column: int | None) -> list[str]:
    return [""] * len(rows) if column is None else [str(clean_label(cell)) for cell in rows[column]]


def _find_column(headers: list[str], names: Sequence[str]) -> int | None:
    return next((headers.index(name) for name in names if name in headers), None)


def _parse_column(cells: "pd.Series[Any]", table: Table) -> FloatArray:
    """Return the numbers in `cells`, with NaN for other text and for percentages."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    decimal_mark = table.decimal_mark or detect_decimal_mark(texts)
    if not decimal_mark and (text := next((text for text in texts if re.search(r"\d\.\d{3}\b", text)), None)):
        raise DataError(f"the point in {text!r} may separate thousands or decimals; write it without a separator")
    numbers, _, is_percent = parse_numbers(cells, decimal_mark or ".")
    return np.where(is_percent, np.nan, numbers)
