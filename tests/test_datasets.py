import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from klplug import DataError, KlplugError, datasets
from klplug.cli.data_source import open_market
from paths import FIXTURE_DIRECTORY
from requirements import require_h5py

FORMS_DIRECTORY = FIXTURE_DIRECTORY / "forms"
EXPECTED_SHAPES = {
    "nyse-o": (5651, 36),
    "nyse-n": (6431, 23),
    "tse": (1259, 88),
    "sp500": (1276, 25),
    "msci": (1043, 24),
    "djia": (507, 30),
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback HTTP server that replaces `BASE_URL` and serves olps.mat as djia.mat."""
    (tmp_path / "site").mkdir()
    served_path = shutil.copy(FORMS_DIRECTORY / "olps.mat", tmp_path / "site/djia.mat")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.delenv("KLPLUG_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
        monkeypatch.setattr(datasets, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setitem(datasets.SHA256, "djia", hashlib.sha256(served_path.read_bytes()).hexdigest())
        yield server
        server.shutdown()


def stop_server(server):
    server.shutdown()
    server.server_close()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", datasets.NAMES)
def test_classic_market_has_expected_shape_and_checksum(data_directory, name):
    if name == "nyse-n":
        require_h5py()
    market = datasets.load(name)
    assert (market.name, market.relatives.shape, market.complete) == (name, EXPECTED_SHAPES[name], True)
    assert hashlib.sha256((data_directory / f"{name}.mat").read_bytes()).hexdigest() == datasets.SHA256[name]


def test_download_is_cached(server):
    downloaded_market = datasets.load("djia")
    stop_server(server)
    assert downloaded_market.relatives.shape == (14, 3)
    assert open_market("DJIA").digest == downloaded_market.digest


def test_download_with_wrong_checksum_is_discarded(server, tmp_path):
    (tmp_path / "site/djia.mat").write_text("a login page")
    with pytest.raises(DataError, match="checksum"):
        datasets.load("djia")
    assert not list((tmp_path / "klplug/datasets").iterdir())


def test_connection_error_names_cache_path(server, tmp_path):
    stop_server(server)
    cache_path = tmp_path / "klplug/datasets/djia.mat"
    with pytest.raises(DataError) as error_info:
        datasets.load("djia")
    assert f"save it as {cache_path}" in str(error_info.value)
    shutil.copy(FORMS_DIRECTORY / "olps.mat", cache_path)
    assert datasets.load("djia").periods == 14


def test_data_directory_disables_downloads(server, tmp_path, monkeypatch):
    monkeypatch.setenv("KLPLUG_DATA", str(tmp_path))
    with pytest.raises(DataError, match=r"KLPLUG_DATA has no djia\.mat"):
        datasets.load("djia")


@pytest.mark.parametrize("load_market", [datasets.load, open_market])
@pytest.mark.parametrize("name", ["nyse", ""])
def test_unknown_name_error_lists_datasets(load_market, name):
    with pytest.raises(KlplugError, match="nyse-o, nyse-n, tse, sp500, msci, djia"):
        load_market(name)


def test_existing_path_takes_precedence_over_dataset_name(server, tmp_path, monkeypatch):
    shutil.copytree(FORMS_DIRECTORY / "ariva", tmp_path / "djia")
    monkeypatch.chdir(tmp_path)
    assert open_market("djia", value_column="Schlusskurs").assets == ("AAA", "BBB", "CCC")


@pytest.mark.filterwarnings("error")
def test_synthetic_market_is_deterministic_and_mean_reverting():
    market = datasets.synthetic()
    assert "synthetic" in market.name
    assert (market.relatives.shape, market.periods_per_year) == ((1500, 12), pytest.approx(365.25 * 5 / 7, rel=1e-3))
    assert market.digest == datasets.synthetic().digest != datasets.synthetic(seed=1).digest
    idiosyncratic_returns = np.log(market.relatives) - np.log(market.relatives).mean(axis=1, keepdims=True)
    assert -0.1 < np.corrcoef(idiosyncratic_returns[1:].ravel(), idiosyncratic_returns[:-1].ravel())[0, 1] < -0.01
