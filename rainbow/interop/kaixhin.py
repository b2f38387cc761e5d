"""Reading the weight files of Kaixhin/Rainbow: plain state dicts that record nothing but shapes."""

import re
from pathlib import Path

import torch
from torch import Tensor

from rainbow.agent.nets.torsos import CONVOLUTIONS
from rainbow.agent.network import Network
from rainbow.errors import BadInput
from rainbow.layout import Layout
from rainbow.settings.algorithm import NetworkSettings

_FRAME_SHAPE = (84, 84)
_NOISE_BUFFER = re.compile(r"fc_[hz]_[va]\.(weight|bias)_epsilon")  # the last draw of noise, which is not needed
_LAYERS = {
    "value.hidden": "fc_h_v",
    "value.output": "fc_z_v",
    "advantage.hidden": "fc_h_a",
    "advantage.output": "fc_z_a",
}
_PARTS = {"weight": "weight_mu", "bias": "bias_mu", "weight_sigma": "weight_sigma", "bias_sigma": "bias_sigma"}


def read_network(path: Path, value_min: float, value_max: float) -> Network:
    weights = _read_tensors(path)

    def shape(key: str, axes: int) -> tuple[int, ...]:
        if key not in weights:
            raise BadInput(f"{path} has no {key}, so it is not a whole Kaixhin/Rainbow model")
        if weights[key].ndim != axes or not weights[key].numel():
            raise BadInput(f"{path}: {key} has the shape {tuple(weights[key].shape)}, and should have {axes} axes")
        return tuple(weights[key].shape)

    # Up to release 1.3 the first convolution was padded. That changes no shape, so only the names tell.
    is_old = any(key.startswith("conv1.") for key in weights)
    convolutions = ["conv1", "conv2", "conv3"] if is_old else ["convs.0", "convs.2", "convs.4"]
    _, history, kernel, _ = shape(f"{convolutions[0]}.weight", 4)
    atoms, hidden_units = shape("fc_z_v.weight_mu", 2)
    settings = NetworkSettings(
        history=history,
        torso=next((name for name, layers in CONVOLUTIONS.items() if layers[0][1] == kernel), "paper"),
        first_padding=int(is_old),
        hidden_units=hidden_units,
        atoms=atoms,
        value_min=value_min,
        value_max=value_max,
    )
    network = Network(
        settings, Layout.plain(_FRAME_SHAPE), action_count=max(1, shape("fc_z_a.weight_mu", 2)[0] // atoms)
    )

    renamed = {}
    for name, ours in network.named_parameters():
        layer, part = name.rsplit(".", 1)
        key = f"{_LAYERS[layer]}.{_PARTS[part]}" if layer in _LAYERS else f"{convolutions[int(layer[-1])]}.{part}"
        if (found := shape(key, ours.ndim)) != ours.shape:
            raise BadInput(f"{path}: {key} has the shape {found}, and should have {tuple(ours.shape)}")
        renamed[name] = weights.pop(key)
        if not renamed[name].isfinite().all():
            raise BadInput(f"{path}: {key} has values that are not finite")
    if unknown := [key for key in weights if not _NOISE_BUFFER.fullmatch(key)]:
        raise BadInput(f"{path} has {unknown[0]}, which is no part of a Kaixhin/Rainbow model")
    network.load_state_dict(network.state_dict() | renamed)
    return network


def _read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise BadInput(f"{path} is not a file")
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        raise BadInput(f"{path} is damaged, or holds more than plain PyTorch weights; no code in it was run") from error
    if not isinstance(weights, dict):
        raise BadInput(f"{path} holds a {type(weights).__name__}, not a state dict")
    for key, value in weights.items():
        if not (isinstance(key, str) and isinstance(value, Tensor) and value.is_floating_point()):
            raise BadInput(f"{path}: {key} is not a tensor of floats; the file must be a model's state dict alone")
    return dict(weights)
