import functools

import pytest


@pytest.fixture(scope="session")
def saved(tf2, tmp_path_factory):
    """`saved(source, kind)` gives the folder of a SavedModel of oracle/saved_models.py, and the model's output."""

    @functools.cache
    def write(source, kind, **options):
        folder = tmp_path_factory.mktemp(source) / "model"
        return folder, tf2("saved_models.write", folder, source, kind, **options)

    return write
