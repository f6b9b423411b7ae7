import os
import sys

import pytest
from fsspec.registry import _registry
from huggingface_hub import constants

from dtype_lint.storage import http_file, retries
from dtype_lint.weights import weight
from dtype_lint.weights.layouts import plain
from tests.support.checkpoints import FIXTURES
from tests.support.hub_server import TOKEN, Hub


@pytest.fixture(autouse=True)
def _neutral_environment(monkeypatch):
    for name in ("GITHUB_STEP_SUMMARY", "FORCE_COLOR", "NO_COLOR", "DTYPE_LINT_DEBUG", "DTYPE_LINT_OUTPUT_FORMAT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture(autouse=True)
def _no_real_cloud(monkeypatch, request):
    """A bucket's driver can be imported only with the `s3` fixture, which points it at a server on loopback."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    _registry.clear()  # the drivers that earlier tests imported
    for driver in ("gcsfs", "adlfs", *(() if "s3" in request.fixturenames else ("s3fs",))):
        monkeypatch.setitem(sys.modules, driver, None)


@pytest.fixture
def small_tiles(monkeypatch):
    """Makes tiny tensors take many tiles, as real ones do."""
    for module in (plain, weight):
        monkeypatch.setattr(module, "TILE_VALUES", 96)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = Hub()
    server.folder = FIXTURES / "gemma4-patch-embedder"
    server.env = {
        "HF_ENDPOINT": server.endpoint,
        "HF_HOME": str(tmp_path / "home"),
        "HF_TOKEN": TOKEN,
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    settings = {
        "ENDPOINT": server.endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(
            constants.ENDPOINT, server.endpoint
        ),
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_CACHE": str(tmp_path / "home/hub"),
        "HF_HUB_DOWNLOAD_TIMEOUT": 1,
        "HF_HUB_OFFLINE": False,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(retries, "pause", server.clock.sleep)
    for module in (retries, http_file):
        monkeypatch.setattr(module, "monotonic", server.clock.now)
    yield server
    server.close()


def pytest_collection_modifyitems(items):
    if os.environ.get("HF_HUB_OFFLINE"):
        for item in items:
            if "hub" in item.keywords and item.get_closest_marker("hub"):
                item.add_marker(pytest.mark.skip(reason="HF_HUB_OFFLINE is set"))
