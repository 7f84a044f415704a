import importlib
import os
import uuid

import numpy as np
import pytest
from reach.servers import moto_server, serving

import tfckpt
from support import missing


def _needed(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        missing(f"{module} is not installed")


@pytest.fixture(scope="session")
def need():
    """`need("torch")` is that module."""
    return _needed


@pytest.fixture(scope="session")
def arrays():
    """One large tensor, one of middling size and many small neighbours."""
    random = np.random.default_rng(0)
    small = {f"layer{n:03d}/bias": random.random(64, np.float32) for n in range(200)}
    large = {"embedding": random.random((8192, 128), np.float32), "head/kernel": random.random((256, 128), np.float32)}
    return {**small, **large, "words": np.array([b"a", b"b\0"], object), "global_step": np.array(7)}


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A web server for `web.root`."""
    _needed("aiohttp")
    monkeypatch.setattr("tfckpt._io.store.PAUSES", (0, 0, 0, 0))
    (tmp_path / "site").mkdir()
    with serving(tmp_path / "site") as server:
        yield server


@pytest.fixture
def hosted(web, arrays):
    """The URL of a checkpoint of `arrays`."""
    tfckpt.save(arrays, web.root / "run" / "model.ckpt-7")
    return f"{web.url}/run/model.ckpt-7"


@pytest.fixture(scope="package")
def moto():
    """While it runs, every S3 client of this process and its children has a loopback endpoint and dummy keys."""
    _needed("moto.server")
    _needed("s3fs")
    with pytest.MonkeyPatch.context() as patch, moto_server() as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy-from-environment")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        server.options = {"endpoint_url": server.url, "key": "dummy-from-options", "secret": "dummy-secret"}
        server.fs = _needed("s3fs").S3FileSystem(**server.options, use_listings_cache=False)
        yield server


@pytest.fixture
def s3(moto):
    """The server, with an empty bucket at `s3.bucket`."""
    moto.fault = lambda _: False
    moto.bucket = f"s3://bucket-{uuid.uuid4().hex[:12]}"
    moto.fs.mkdir(moto.bucket)
    moto.log.clear()
    return moto
