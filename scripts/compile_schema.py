"""Compile schema.proto into the descriptor set that ships with the package.

python scripts/compile_schema.py [OUTPUT]
"""

import sys
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

FOLDER = Path(__file__).resolve().parent.parent / "src" / "tfckpt" / "_storage" / "protobuf"

if __name__ == "__main__":
    output = sys.argv[1] if len(sys.argv) > 1 else FOLDER / "schema.binpb"
    includes = [f"-I{FOLDER}", f"-I{files('grpc_tools') / '_proto'}"]
    sys.exit(protoc.main(["protoc", *includes, "--include_imports", f"-o{output}", "schema.proto"]))
