"""The small TFLite files that the tests write."""

import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parent.parent / "tests" / "readers" / "tflite"
LARGEST = 20_000


def seeds(folder):
    written = Path(folder, "tflite")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--basetemp={written}", "-k", "not published", TESTS], check=True
    )
    contents = (path.read_bytes() for path in sorted(written.rglob("*.tflite")))
    return [content for content in dict.fromkeys(contents) if len(content) <= LARGEST]
