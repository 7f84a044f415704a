"""Loading what the PyTorch export wrote."""

import copy
import importlib.util
import sys
from types import SimpleNamespace
from unittest import mock

from support import needed


def torch_model(folder):
    needed("torch").set_num_threads(1)
    spec = importlib.util.spec_from_file_location("exported_model", folder / "model.py")
    module, sys.dont_write_bytecode, before = importlib.util.module_from_spec(spec), True, sys.dont_write_bytecode
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = before
    return module.load()


def torch_answers(model, *inputs):
    torch = needed("torch")
    with torch.no_grad():
        results = model(*(torch.from_numpy(array.copy()) for array in inputs))
    return [result.detach().numpy() for result in (results if isinstance(results, tuple) else [results])]


def training_of(model, *inputs):
    """What one call of the model does in training mode."""
    torch = needed("torch")
    seen = SimpleNamespace(dropouts=[], momentums=[], still_norms=0, recurrent_calls=0, causal=[], layer_norms=0)
    attend = torch.nn.functional.scaled_dot_product_attention

    def attending(*operands, **options):
        seen.causal.append(options.get("is_causal", False))
        seen.dropouts += [options["dropout_p"]] if options.get("dropout_p") else []
        return attend(*operands, **options)

    def note(layer, _inputs):
        kind = type(layer).__name__
        seen.recurrent_calls += isinstance(layer, torch.nn.RNNBase)
        seen.layer_norms += kind == "LayerNorm"
        seen.dropouts += [layer.p] if "Dropout" in kind and layer.training else []
        seen.momentums += [layer.momentum] if "BatchNorm" in kind and layer.training else []
        seen.still_norms += "BatchNorm" in kind and not layer.training

    trained = copy.deepcopy(model).train()
    for layer in trained.modules():
        layer.register_forward_pre_hook(note)
    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", attending):
        torch_answers(trained, *inputs)
    seen.dropouts.sort()
    seen.trainable = sum(weight.numel() for weight in trained.parameters() if weight.requires_grad)
    return seen
