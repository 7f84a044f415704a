"""Time an exported encoder and PyTorch's own, in turn: python torch_calls.py FOLDER ROUNDS. Prints JSON.

Both have the same weights, get the same input, and must give the same answer. They run in eval mode without gradients,
so nn.TransformerEncoder takes its fused path. A time is the CPU time of one call on one thread.
"""

import json
import runpy
import sys
import time

import torch
from torch import nn

LAYERS, WIDTH, HEADS, BATCH, LENGTH = 12, 768, 12, 4, 128


def own_encoder(exported):
    """With the weights of the exported one, whose layers are taken in the order in which they run."""
    called = []
    layers = [layer for layer in exported.modules() if isinstance(layer, (nn.Linear, nn.LayerNorm))]
    hooks = [layer.register_forward_hook(lambda layer, *_: called.append(layer)) for layer in layers]
    exported(torch.zeros(1, LENGTH, WIDTH))
    for hook in hooks:
        hook.remove()
    first = nn.TransformerEncoderLayer(
        WIDTH, HEADS, 4 * WIDTH, activation="gelu", layer_norm_eps=1e-3, batch_first=True
    )
    encoder = nn.TransformerEncoder(first, LAYERS).eval()
    for number, layer in enumerate(encoder.layers):
        query, key, value, *others = called[8 * number : 8 * number + 8]
        layer.self_attn.in_proj_weight.copy_(torch.cat([query.weight, key.weight, value.weight]))
        layer.self_attn.in_proj_bias.copy_(torch.cat([query.bias, key.bias, value.bias]))
        own = layer.self_attn.out_proj, layer.norm1, layer.linear1, layer.linear2, layer.norm2
        for theirs, ours in zip(own, others, strict=True):
            theirs.load_state_dict(ours.state_dict())
    return encoder


def is_fused(encoder, x):
    with torch.profiler.profile() as profile:
        encoder(x)
    return any(event.name == "aten::_transformer_encoder_layer_fwd" for event in profile.events())


@torch.no_grad()
def main(folder, rounds):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    exported = runpy.run_path(f"{folder}/model.py")["load"]()
    models, x = {"tfckpt": exported, "PyTorch": own_encoder(exported)}, torch.randn(BATCH, LENGTH, WIDTH)
    torch.testing.assert_close(exported(x), models["PyTorch"](x), rtol=1e-3, atol=1e-3)
    assert is_fused(models["PyTorch"], x)
    seconds = {name: [] for name in models}
    for _ in range(int(rounds) + 1):
        for name, model in models.items():
            start = time.process_time()
            model(x)
            seconds[name].append(time.process_time() - start)
    print(json.dumps({name: times[1:] for name, times in seconds.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
