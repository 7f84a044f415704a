"""GPT-2. Its head is the table of words, and transformers keeps its kernels as [in, out] too."""

from __future__ import annotations

from tfckpt._export.transformers.inventory import WeightPlace, below
from tfckpt._export.transformers.settings import Evidence, Pretrained
from tfckpt._storage.tensors.data import Reshaped
from tfckpt.errors import CorruptError

CONFIG = "hparams.json"
_WIDTH, _JOINED = "n_embd", "queries, keys and values"
_PROJECTIONS = {
    "attn/c_attn": (_WIDTH, _JOINED),
    "attn/c_proj": (_WIDTH, _WIDTH),
    "mlp/c_fc": (_WIDTH, "n_inner"),
    "mlp/c_proj": ("n_inner", _WIDTH),
}


def _norm(source: str, target: str) -> list[WeightPlace]:
    return [
        WeightPlace(f"{source}/g", f"{target}.weight", (_WIDTH,)),
        WeightPlace(f"{source}/b", f"{target}.bias", (_WIDTH,)),
    ]


def _placements(scope: str, layers: int, window: tuple[int, ...]) -> list[WeightPlace]:
    found = [
        WeightPlace(f"{scope}wte", "wte.weight", ("n_vocab", _WIDTH)),
        WeightPlace(f"{scope}wpe", "wpe.weight", ("n_ctx", _WIDTH)),
        *_norm(f"{scope}ln_f", "ln_f"),
    ]
    for number in range(layers):
        source, target = f"{scope}h{number}", f"h.{number}"
        found += [*_norm(f"{source}/ln_1", f"{target}.ln_1"), *_norm(f"{source}/ln_2", f"{target}.ln_2")]
        for name, (inputs, outputs) in _PROJECTIONS.items():
            layer = f"{target}.{name.replace('/', '.')}"
            found.append(WeightPlace(f"{source}/{name}/w", f"{layer}.weight", (*window, inputs, outputs)))
            found.append(WeightPlace(f"{source}/{name}/b", f"{layer}.bias", (outputs,)))
    return below("transformer.", found)


def gpt2(evidence: Evidence, scope: str) -> Pretrained:
    inventory, stated, first = evidence.inventory, evidence.stated, f"{scope}h0"
    query = f"{first}/attn/c_attn/w"
    layers = evidence.layer_count("n_layer", f"{scope}h")
    # The original's kernels are those of a convolution, with a window of 1. Some forks leave that axis out.
    is_flat = query in inventory and len(inventory[query].shape) == 2
    placements = _placements(scope, layers, () if is_flat else (1,))
    evidence.require_all(placements, "GPT-2")

    sizes = inventory.sizes(placements)
    if sizes.pop(_JOINED) != 3 * sizes[_WIDTH]:
        raise CorruptError(f"should have 3 * {sizes[_WIDTH]} columns", file=inventory.file, tensor=query)
    stated.require({**sizes, "vocab_size": sizes["n_vocab"], "n_positions": sizes["n_ctx"]}, "the weights")
    heads = evidence.head_count("n_head", query, sizes[_WIDTH])
    if heads is None:
        raise evidence.lacks("n_head", CONFIG, "encoder.json with vocab.bpe")
    kernels = f"{first}/mlp/c_fc/w", f"{first}/mlp/c_proj/w"
    config = {
        "model_type": "gpt2",
        "vocab_size": sizes["n_vocab"],
        "n_positions": sizes["n_ctx"],
        "n_embd": sizes[_WIDTH],
        "n_inner": sizes["n_inner"],
        "n_layer": layers,
        "n_head": heads,
        "activation_function": evidence.activation("activation_function", kernels, "gelu_new"),
        "layer_norm_epsilon": evidence.epsilon("layer_norm_epsilon", f"{first}/ln_1/g", 1e-5),
        **{key: stated.number(key, 0.0) for key in ("resid_pdrop", "embd_pdrop", "attn_pdrop")},  # it had no dropout
    }
    tensors = {name: Reshaped(data, data.shape[-2:]) for name, data in inventory.tensors(placements).items()}
    return Pretrained("GPT2LMHeadModel", config, dict(tensors), f"{scope}ln_f/g")
