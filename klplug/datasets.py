"""The six classic markets of the OLPS toolbox (Bin Li, Doyen Sahoo and Steven C.H. Hoi), and a synthetic market."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs

from klplug.errors import DataError, ParameterError, make_unknown_name_error
from klplug.market.market import Market
from klplug.market.reader import read_market

BASE_URL = "https://raw.githubusercontent.com/OLPS/OLPS/9120783cd59a7966b0f78e2b5668030a4378b8af/Data/"
SHA256 = {
    "nyse-o": "d69006454ac25b3eead931fd7964a15da6f13d3383dea1c652c1cd8a3b3a1b0e",
    "nyse-n": "9b68189218f845a54c6760b1c37a100aa7437498a0df79e7178772735e76808e",
    "tse": "5e623ef7656ca2ce9d028db7f640913e6f015d60364ccccd3b6f63c8f83857ce",
    "sp500": "3026a41802a09833a4abdbffbb318dfa143349709abd3a6277ea4b687054716c",
    "msci": "889a89f67f8d6ebae56befae7e63fd3ff61ad4b47e9ee53f5f1d8d06b404b128",
    "djia": "4e268f3f35ee133680805f972477ac6021f54c58d372eec78b03ffc8dcde718c",
}
NAMES = tuple(SHA256)
"""The names that `load` accepts."""


def load(name: str) -> Market:
    """Load a classic market.

    The file is read from the directory `$KLPLUG_DATA` if that is set. Otherwise it is downloaded to the user's cache
    directory on first use, and verified against its SHA-256.

    Parameters
    ----------
    name
        "nyse-o", "nyse-n", "tse", "sp500", "msci" or "djia" (case-insensitive). "nyse-n" requires h5py.

    Returns
    -------
    Market
        Daily price relatives, without dates or asset names.

    Raises
    ------
    ParameterError
        If `name` is unknown.
    DataError
        If the file is not in `$KLPLUG_DATA`, cannot be downloaded or cannot be read.
    """
    return read_market(fetch_dataset_file(name))


def synthetic(periods: int = 1500, assets: int = 12, seed: int = 0) -> Market:
    """Generate a random mean-reverting market on business days from 2015-01-02.

    Each log relative is a common factor with positive drift, plus an idiosyncratic shock, minus 4% of the asset's
    previous shock. Results on this market are no evidence about real markets.

    Parameters
    ----------
    periods
        The number of periods.
    assets
        The number of assets, which are named S01, S02 and so on.
    seed
        The seed of the random number generator.

    Returns
    -------
    Market
        A market without missing values.

    Raises
    ------
    ParameterError
        If `periods` or `assets` is less than 1.
    """
    if periods < 1 or assets < 1:
        raise ParameterError(f"periods and assets must be at least 1, got periods={periods} and assets={assets}")
    shocks = np.random.default_rng(seed).standard_normal((periods + 1, assets + 1))
    factor_returns = 0.0003 + 0.007 * shocks[1:, :1]
    idiosyncratic_returns = np.linspace(0.008, 0.016, assets) * (shocks[1:, 1:] - 0.04 * shocks[:-1, 1:])
    dates = pd.DatetimeIndex(np.busday_offset(np.datetime64("2015-01-02"), np.arange(periods)))
    names = [f"S{index + 1:02}" for index in range(assets)]
    relatives = pd.DataFrame(np.exp(factor_returns + idiosyncratic_returns), dates, names)
    return replace(Market.from_relatives(relatives), name=f"synthetic (seed {seed})", notes=())


def fetch_dataset_file(name: str) -> Path:
    """Return the local path of a classic market's file, downloading it if necessary.

    Parameters
    ----------
    name
        A name that `load` accepts.

    Returns
    -------
    Path
        The MAT file in `$KLPLUG_DATA` if that is set, otherwise in the user's cache directory.

    Raises
    ------
    ParameterError
        If `name` is unknown.
    DataError
        If the file is not in `$KLPLUG_DATA` or cannot be downloaded.
    """
    if name.lower() not in NAMES:
        raise make_unknown_name_error("dataset", name, NAMES)
    file_name = f"{name.lower()}.mat"
    if not (data_directory := os.environ.get("KLPLUG_DATA")):
        return _download_file(file_name, SHA256[name.lower()])
    path = Path(data_directory, file_name).expanduser()
    if not path.is_file():
        raise DataError(f"$KLPLUG_DATA has no {file_name}; save {BASE_URL}{file_name} as {path}, or unset KLPLUG_DATA")
    return path


def _download_file(file_name: str, checksum: str) -> Path:
    import pooch

    url = BASE_URL + file_name
    cache_directory = platformdirs.user_cache_path("klplug") / "datasets"
    try:
        return Path(pooch.retrieve(url, f"sha256:{checksum}", fname=file_name, path=cache_directory))
    except (OSError, ValueError) as error:
        cause = "network or file system error" if isinstance(error, OSError) else "checksum mismatch"
        raise DataError(
            f"cannot download {url} ({cause}); save it as {cache_directory / file_name}, "
            "or set KLPLUG_DATA to a directory that contains it"
        ) from error
