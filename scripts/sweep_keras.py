"""Take Keras's own models and layers through the ONNX export, and compare ONNX Runtime's answers with Keras's.

    python scripts/sweep_keras.py [NAME...]

A name is a model of keras.applications, or a family of tests/oracle/keras_layers.py. Without any, all are tried,
which takes long. The models get seeded weights, and nothing is downloaded.
"""

import inspect
import sys
import tempfile
import warnings
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path[:0] = [str(TESTS), str(TESTS / "oracle")]

import keras  # noqa: E402
import keras_applications_seeded  # noqa: E402
import keras_layers  # noqa: E402

from keras_models import ENDINGS, FAMILY_NAMES, onnx_failures  # noqa: E402


def cases(name, folder):
    """Each file with its inputs and outputs."""
    if name not in FAMILY_NAMES:
        yield keras_applications_seeded.write(name, folder)
        return
    for release in (2, 3):
        ending = ENDINGS[release][0]
        feeds, outputs, _ = keras_layers.write(name, release, folder, [ending])
        yield Path(folder, f"model{ending}"), feeds, outputs


def main(names):
    applications = [name for name, item in vars(keras.applications).items() if inspect.isfunction(item)]
    failed = False
    for name in names or [*FAMILY_NAMES, *applications]:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            failures = [line for case in cases(name, folder) for line in onnx_failures(*case, Path(folder))]
        print(f"{name}: {'FAILS' if failures else 'agrees'}", *failures, sep="\n  ", flush=True)
        failed |= bool(failures)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
