from typing import NamedTuple

import pytest


class Built(NamedTuple):
    prefix: str
    feeds: dict
    y: object
    folder: object


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """`built(oracle, name)` is that model of tests/oracle/running_models.py. Read only."""
    cache = {}

    def build(oracle, name, resource=False):
        key = oracle.python, name, resource
        if key not in cache:
            folder = tmp_path_factory.mktemp(name)
            cache[key] = Built(*oracle("running_models.build", name, folder, resource), folder)
        return cache[key]

    return build


@pytest.fixture(scope="session")
def exported(oldest_tf, tmp_path_factory):
    return oldest_tf("running_models.export", tmp_path_factory.mktemp("exported"))


@pytest.fixture(scope="session")
def traced(tf2, tmp_path_factory):
    return tf2("running_models.export_traced", tmp_path_factory.mktemp("traced"))
