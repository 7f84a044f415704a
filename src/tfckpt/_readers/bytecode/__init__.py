"""Reads the Python bytecode that Keras stores for a Lambda layer, as data, and gives it back as an `ast`.

Nothing here runs the code, or hands it to `marshal`, `dis` or `types.CodeType`. The bytes go through these modules:

    reader        the text as bytes, and one attempt for each version of Python that could have written them
    unmarshal     marshal's format -> CodeObject
    instructions  the code's bytes -> the instructions of one version, checked against `opcodes.tsv`
    steps         those -> steps that mean the same in every version
    flow          follows the steps with a stack of expressions in place of values
"""

from tfckpt._readers.bytecode.limits import UnreadableError
from tfckpt._readers.bytecode.operators import ClassicDiv
from tfckpt._readers.bytecode.reader import StoredFunction as Function, name_and_file, read_function

__all__ = ["ClassicDiv", "Function", "UnreadableError", "name_and_file", "read_function"]
