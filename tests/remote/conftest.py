import os
import uuid

import pytest

from servers import moto_server
from support import needed


@pytest.fixture(scope="package")
def moto():
    """While it runs, every S3 client of this process and its children has a loopback endpoint and dummy keys."""
    needed("moto.server")
    needed("s3fs")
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
        server.fs = needed("s3fs").S3FileSystem(**server.options, use_listings_cache=False)
        yield server


@pytest.fixture
def s3(moto):
    """The server, with an empty bucket at `s3.bucket`."""
    moto.fault = lambda _: False
    moto.bucket = f"s3://bucket-{uuid.uuid4().hex[:12]}"
    moto.fs.mkdir(moto.bucket)
    moto.log.clear()
    return moto
