"""From a model to its PyTorch code and back, whatever names the code has."""

import numpy as np

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed


def weights(checkpoint):
    return {key: tensor.numpy() for key, tensor in checkpoint.items() if tensor.role == "weight"}


def blank(path):
    return tfckpt.assign(path, {key: np.zeros_like(value) for key, value in weights(tfckpt.open(path)).items()})


def loaded_from_converted(source, folder, **ends):
    """The exported code with the weights from `convert`, and the names in that file which the code does not have."""
    torch = needed("torch")
    tfckpt.export(source, folder / "code", to="torch", **ends)
    state = needed("safetensors.torch").load_file(
        tfckpt.save(tfckpt.to_torch(source, **ends), folder / "w.safetensors")
    )
    exported = torch_model(folder / "code")
    model = type(exported)().eval()
    unused = {name: state.pop(name) for name in list(state) if name not in model.state_dict()}
    model.load_state_dict(state)
    assert all(torch.equal(value, model.state_dict()[name]) for name, value in exported.state_dict().items())
    return model, list(unused)


def tuned(model, seed=0):
    """Its state dict after each weight that trains, and each moving statistic, has changed by a little."""
    torch = needed("torch")
    random = torch.Generator().manual_seed(seed)
    statistics = [value for name, value in model.named_buffers() if name.endswith((".running_mean", ".running_var"))]
    with torch.no_grad():
        for value in [*(weight for weight in model.parameters() if weight.requires_grad), *statistics]:
            value *= 1 + 0.1 * torch.rand(value.shape, generator=random)
        for name, value in model.named_parameters():
            if "bias" in name and value.requires_grad:
                value += 0.05 * torch.rand(value.shape, generator=random)
    return {name: value.clone().numpy() for name, value in model.state_dict().items()}


def assert_computes_the_same(checkpoint, model, feeds, folder, **ends):
    """In ONNX Runtime, the checkpoint gives what the PyTorch model does."""
    exported = tfckpt.export(checkpoint, folder / "back.onnx", overwrite=True, **ends)
    options = needed("onnxruntime").SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = needed("onnxruntime").InferenceSession(exported.path, options)
    results = session.run(None, {end.name: feed for end, feed in zip(exported.inputs, feeds, strict=True)})
    for result, answer in zip(results, torch_answers(model, *feeds), strict=True):
        assert_agrees(result, answer)
