"""A policy as an ONNX model, checked with onnxruntime before it is written."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from rainbow.agent.batches import dummy_inputs
from rainbow.agent.nets.inputs import by_key
from rainbow.agent.network import Network
from rainbow.agent.policy import Policy
from rainbow.archive import write_atomically
from rainbow.errors import BadInput, RunFailure
from rainbow.layout import PREVIOUS
from rainbow.settings.parts import blaming

_OPSET = 18
_TOLERANCE = 1e-4
_PREPROCESSING = {
    "standard": "Repeat the action for 4 frames. Take the pixel-wise maximum of ALE's grey screens 3 and 4, "
    "then resize to 84x84 with OpenCV's INTER_AREA. Do not scale the pixels.",
    "kaixhin": "Repeat the action for 4 frames. Resize ALE's grey screens 3 and 4 to 84x84 with OpenCV's "
    "INTER_LINEAR, then take their pixel-wise maximum. Do not scale the pixels.",
    "image": "Convert RGB to grey, unless the shape has its channels, and resize with OpenCV's INTER_AREA. "
    "Do not scale the pixels.",
    "grid": "Take the observation as it is.",
    "vector": "Flatten the observation with gymnasium.spaces.flatten, as the input's type.",
    "previous": f"{PREVIOUS} is the index of the action that led to an observation, one-hot, and then its reward; "
    "zeros after a reset.",
}


class _Outputs(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.origins = [
            -torch.from_numpy(each.from_origins(np.zeros(each.shape))) if each.origins else None
            for each in network.layout.inputs
        ]

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        """`inputs` are the stacks, and then any masks."""
        pairs = zip(inputs, self.origins, strict=False)
        stacks = [each if origins is None else (each - origins).float() for each, origins in pairs]
        outputs = self.network.head(self.network.torso(self.network.scale_unpacked(stacks)))
        q_values = self.network.q_values(outputs)
        if self.network.layout.mask_size:
            q_values = q_values.where(inputs[-1], -torch.inf)
        return (q_values, outputs.softmax(-1)) if self.network.settings.is_categorical else (q_values,)


def export_onnx(policy: Policy, path: Path) -> float:
    """Returns the largest difference between onnxruntime's Q-values and the policy's."""
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if find_spec(name) is None]:
        raise BadInput(f'export needs {", ".join(missing)}: install the onnx extra, with pip install ".[onnx]"')
    import onnx
    import onnxruntime

    network = policy.network
    layout, stacks = network.layout, dummy_inputs(network, (5,), np.random.default_rng(0))
    names = [f"stacks.{each.key}" if layout.is_dict else "stacks" for each in layout.inputs]
    module = _Outputs(network).eval()
    stacks = [
        each if origins is None else each + origins.numpy()
        for each, origins in zip(stacks, module.origins, strict=True)
    ]
    feeds = dict(zip(names, stacks, strict=True))
    if layout.mask_size:
        feeds["masks"] = np.ones((5, layout.mask_size), bool)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it skips
    suspects = network.settings.own_parts or {"torso": network.settings.torso}
    with warnings.catch_warnings(action="ignore"), blaming(" or ".join(suspects), " or ".join(suspects.values())):
        program = torch.onnx.export(
            module,
            ([torch.from_numpy(each[:2]) for each in feeds.values()],),
            input_names=list(feeds),
            output_names=["q_values", "probabilities"][: 1 + network.settings.is_categorical],
            dynamic_shapes={"inputs": [{0: "batch"} for _ in feeds]},
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    onnx.helper.set_model_props(model, _metadata(policy))
    data = model.SerializeToString()

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    expected = policy.q_values(by_key(layout, stacks))
    error = np.abs(session.run(["q_values"], feeds)[0] - expected).max().item()
    unit = network.value_scale.scale.item() if network.value_scale else 1.0
    if not error <= _TOLERANCE * max(unit, np.abs(expected).max()):
        raise RunFailure(f"onnxruntime's Q-values differ from the policy's by {error:g}, so nothing was written")
    write_atomically(path, data)
    return error


def _metadata(policy: Policy) -> dict[str, str]:
    header = policy.header
    env, network, layout = header.env, header.network, header.layout
    kinds = [env.preprocessing if env.game else each.kind for each in layout.inputs]
    if layout.has_previous:
        kinds[0] = "previous"
    steps = [_PREPROCESSING[kind] for kind in dict.fromkeys(kinds)]
    values = {
        "game": env.task,
        "step": header.step,
        "action_names": header.action_names,
        "actions": [json.loads(name) for name in header.action_names] if env.env else header.own_actions.tolist(),
        "head": network.head_kind,
        "history": network.history,
        "frame_shape": by_key(layout, [each.shape for each in layout.inputs]),
        "action_repeat": env.frames_per_step,
        "preprocessing": by_key(layout, kinds),
        "preprocessing_steps": " ".join([*steps, "Stack oldest first, with zeros before the start of an episode."]),
    }
    if env.game:
        values |= env.rules
    if env.wrappers:
        values["wrappers"] = env.wrappers
        values["preprocessing_steps"] = f"Apply the wrappers, the innermost first. {values['preprocessing_steps']}"
    if network.is_categorical:
        support = policy.network.support.tolist()
        values |= {"atoms": len(support), "value_min": support[0], "value_max": support[-1], "support": support}
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}
