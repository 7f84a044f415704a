import pytest

from once import once_in_a_run


@pytest.fixture(scope="session")
def saved(tf2, tmp_path_factory):
    """`saved(source, kind)` gives the folder of a SavedModel of oracle/saved_models.py, and the model's output."""

    def write(source, kind, **options):
        def build(folder):
            return folder / "model", tf2("saved_models.write", folder / "model", source, kind, **options)

        return once_in_a_run(tmp_path_factory, (source, "saved", kind, options), build)

    return write
