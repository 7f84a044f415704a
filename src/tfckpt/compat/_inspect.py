"""inspect_checkpoint, in TensorFlow 2.21's format."""

from __future__ import annotations

import math
import re

from tfckpt._model.files.read import Path
from tfckpt._names import printable
from tfckpt.compat._reader import CheckpointReader
from tfckpt.errors import NotFoundError, UnsupportedError


def print_tensors_in_checkpoint_file(
    file_name: Path,
    tensor_name: str | None = "",
    all_tensors: bool = False,
    all_tensor_names: bool = False,
    count_exclude_pattern: str = "",
) -> None:
    """Print one tensor, all of them, or their names. Where TensorFlow prints a failure, this raises it."""
    reader = CheckpointReader(file_name)
    shapes, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    if all_tensors or all_tensor_names:
        names, values = list(shapes), all_tensors
    elif tensor_name:
        if tensor_name not in shapes:
            raise NotFoundError(f"Tensor {tensor_name} not found in checkpoint", file=file_name)
        names, values = [tensor_name], True
    else:
        names, values = [], False
        print("\n".join(map(printable, reader.debug_string().decode("utf-8", "ignore").split("\n"))))
    for name in names:
        print(f"tensor: {printable(name)} ({types[name].name}) {shapes[name]}")
        if values:
            try:
                print(reader.get_tensor(name))
            except UnsupportedError:
                print("<not convertible to a numpy dtype>")
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    if count_exclude_pattern:
        excluded = [sizes.pop(name) for name in shapes if re.search(count_exclude_pattern, name)]
        counts = f"{len(excluded)} tensors ({sum(excluded)} params)"
        print(f"# Excluding {counts} that match {count_exclude_pattern} when counting.")
    print(f"# Total number of params: {sum(sizes.values())}")
