"""TensorFlow's checkpoint-reading functions, without TensorFlow: a script changes only its import.

Results are TensorFlow's. Paths are more forgiving, as everywhere in tfckpt, and failures are `tfckpt.Error`s.
"""

from tfckpt.compat._reader import (
    CheckpointReader,
    DType,
    NewCheckpointReader,
    list_variables,
    load_checkpoint,
    load_variable,
    print_tensors_in_checkpoint_file,
)
from tfckpt.compat._state import (
    CheckpointState,
    checkpoint_exists,
    checkpoints_iterator,
    get_checkpoint_state,
    latest_checkpoint,
)

__all__ = [
    "CheckpointReader",
    "CheckpointState",
    "DType",
    "NewCheckpointReader",
    "checkpoint_exists",
    "checkpoints_iterator",
    "get_checkpoint_state",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "print_tensors_in_checkpoint_file",
]
