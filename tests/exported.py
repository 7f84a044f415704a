"""Loading what the PyTorch export wrote."""

import importlib.util
import sys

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
