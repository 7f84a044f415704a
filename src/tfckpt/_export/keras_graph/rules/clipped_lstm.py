"""An LSTM that clips its memory, as TFLite's does.

Keras's LSTM has no such option, and a file that loads in safe mode can hold no cell of its own. But an activation may
be a model. So a SimpleRNNCell runs the loop. Its fixed kernels only lay the states and the input side by side, and its
activation takes one step of the real LSTM, which has the weights and is trained.

    that cell's state    [h, c, x]
"""

from __future__ import annotations

import math
from functools import partial

from tfckpt._export.keras.calls import NewLayer, functional, layer, operation, operations_named
from tfckpt._layers.raising.recurrent.fused import TANH_IS_FLAT
from tfckpt._lazy import Array, np


def _step(lstm: NewLayer, width: int, clip: float) -> NewLayer:
    units = lstm.config["units"]
    state = layer("InputLayer", "state", batch_shape=[None, 2 * units + width], dtype="float32")()
    bounds = {"h": slice(units), "c": slice(units, 2 * units), "x": slice(2 * units, None)}
    h, c, x = (operation("GetItem", name)(state, [slice(None), part]) for name, part in bounds.items())
    one_step = layer("Reshape", "one_step", target_shape=[1, width], dtype="float32")(x)
    _, h, c = lstm(one_step, initial_state=[h, c]).outputs(3)
    if clip < TANH_IS_FLAT:  # h was worked out before the clip
        op = operations_named("rescaled")
        h = op("Divide", op("Multiply", h, math.tanh(clip)), op("Tanh", op("Maximum", op("Absolute", c), clip)))
    c = operation("Clip", "clip", x_min=-clip, x_max=clip)(c)
    return functional({"name": "step"}, state, layer("Concatenate", "new_state", axis=-1, dtype="float32")([h, c, x]))


def _keeping(count: int, total: int) -> Array:
    return np.diag(np.arange(total) < count).astype(np.float32)


def clipped_loop(lstm: NewLayer, width: int, clip: float) -> NewLayer:
    """It takes over the LSTM's options for the whole sequence. `width` is that of the input."""
    options = {name: lstm.config.pop(name, False) for name in ("return_sequences", "go_backwards")}
    lstm.config |= {"return_state": True, "unroll": True}
    step, kept = _step(lstm, width, clip), 2 * lstm.config["units"]
    fixed = {"trainable": False, "use_bias": False, "recurrent_initializer": "zeros"}
    cell = layer("SimpleRNNCell", "carrier", units=kept + width, activation=step, dtype="float32", **fixed)
    cell.weights["vars/0"] = partial(np.eye, width, kept + width, kept, np.float32)
    cell.weights["vars/1"] = partial(_keeping, kept, kept + width)
    loop = layer("RNN", f"{lstm.config['name']}_clipped", cell=cell, dtype="float32", **options)
    cell.inner["activation"], loop.inner["cell"] = step, cell
    return loop
