"""What moves the weights along their gradients: Adam, or a user's own optimiser."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from rainbow.agent.own_parts import describe_value
from rainbow.agent.weights import copy_arrays, to_arrays
from rainbow.archive import State
from rainbow.errors import BadInput
from rainbow.settings.algorithm import LearnerSettings
from rainbow.settings.parts import Part

ADAM_BETAS = (0.9, 0.999)


class Optimiser(Protocol):
    parameters: dict[str, Tensor]

    def step(self, lr_scale: float | Tensor, divisor: Tensor) -> None:
        """With the learning rate multiplied by `lr_scale`, and with every gradient divided by `divisor` first."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class Adam:
    """torch's fused kernel, on state that exists from the start and is only ever changed in place.

    The fast backends hold on to that state. `torch.optim.Adam` replaces it when loading, and takes seconds to import.
    """

    def __init__(self, parameters: dict[str, Tensor], settings: LearnerSettings) -> None:
        self.parameters, self._settings = parameters, settings
        self.first_moments = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}
        self.second_moments = {name: torch.zeros_like(parameter) for name, parameter in parameters.items()}
        # A parameter that gets no gradient sits a step out, so each has a count of its own.
        self.steps = torch.zeros(len(parameters), device=next(iter(parameters.values())).device)
        self._steps_by_name = dict(zip(parameters, self.steps, strict=True))
        self._input_weight = next(each for each in parameters.values() if each.ndim > 1)

    def rate_factor(self, parameter: Tensor) -> float:
        """On its step size. Its decay is not affected."""
        return self._settings.input_rate_factor if parameter is self._input_weight else 1.0

    def step(self, lr_scale: float | Tensor, divisor: Tensor) -> None:
        groups: dict[tuple[float, float], dict[str, Tensor]] = {}
        for name, parameter in self.parameters.items():
            if parameter.grad is not None:
                decay = self._settings.weight_decay if parameter.ndim > 1 else 0.0
                groups.setdefault((decay, self.rate_factor(parameter)), {})[name] = parameter.grad
        for (decay, factor), gradients in groups.items():
            self._step_group(gradients, decay / factor, lr_scale if factor == 1 else lr_scale * factor, divisor)

    def _step_group(
        self, gradients: dict[str, Tensor], decay: float, lr_scale: float | Tensor, divisor: Tensor
    ) -> None:
        adam(
            params=[self.parameters[name] for name in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self.first_moments[name] for name in gradients],
            exp_avg_sqs=[self.second_moments[name] for name in gradients],
            max_exp_avg_sqs=[],
            state_steps=[self._steps_by_name[name] for name in gradients],
            lr=self._settings.learning_rate * lr_scale,
            eps=self._settings.adam_epsilon,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            weight_decay=decay,
            decoupled_weight_decay=decay > 0,
            amsgrad=False,
            maximize=False,
            fused=True,
            grad_scale=divisor,
            capturable=self.steps.is_cuda,
        )

    def state_dict(self) -> State:
        return {group: to_arrays(tensors) for group, tensors in self._groups().items()}

    def load_state_dict(self, state: State) -> None:
        for group, tensors in self._groups().items():
            copy_arrays(state[group], tensors, "the checkpoint was trained with other parameters")

    def _groups(self) -> dict[str, dict[str, Tensor]]:
        return {
            "first_moments": self.first_moments,
            "second_moments": self.second_moments,
            "adam_steps": self._steps_by_name,
        }


class OwnOptimiser:
    """Any `torch.optim.Optimizer`, with its state stored as arrays and JSON."""

    def __init__(self, parameters: dict[str, Tensor], settings: LearnerSettings, part: Part) -> None:
        self.parameters, self._name = parameters, part.name
        self._rate_varies = settings.rate_varies
        self._optimizer = part.function(list(parameters.values()), settings.learning_rate)
        if not isinstance(self._optimizer, torch.optim.Optimizer):
            raise BadInput(f"it must return a torch.optim.Optimizer, but it gave {describe_value(self._optimizer)}")

    def step(self, lr_scale: float | Tensor, divisor: Tensor) -> None:
        for parameter in self.parameters.values():
            if parameter.grad is not None:
                parameter.grad /= divisor
        if self._rate_varies:  # otherwise the rates are the optimiser's own, to schedule as it likes
            for group in self._optimizer.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * float(lr_scale)
        self._optimizer.step()

    def state_dict(self) -> State:
        return {"optimizer": _encode(self._optimizer.state_dict()), "optimizer_layout": self._layout()}

    def load_state_dict(self, state: State) -> None:
        if state["optimizer_layout"] != self._layout():
            raise BadInput(
                f"the checkpoint does not fit the optimizer {self._name}: it was trained with "
                f"{state['optimizer_layout']}, and the code gives {self._layout()}"
            )
        self._optimizer.load_state_dict(_decode(state["optimizer"]))
        # Arrays are stored in C order, and a fused kernel takes its state to be laid out as the parameter is.
        for parameter, entries in self._optimizer.state.items():
            for key, value in entries.items():
                if isinstance(value, Tensor) and value.ndim > 1 and value.shape == parameter.shape:
                    entries[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)

    def _layout(self) -> str:
        sizes = [len(group["params"]) for group in self._optimizer.param_groups]
        return f"{type(self._optimizer).__name__} on groups of {sizes} tensors"


def _encode(value: Any) -> Any:
    """JSON would turn integer keys into text and tuples into lists, so both are tagged."""
    if isinstance(value, Tensor):
        return value.detach().cpu().numpy()
    if isinstance(value, dict):
        return {"dict": [[_encode(key), _encode(each)] for key, each in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [_encode(each) for each in value]}
    if isinstance(value, list):
        return [_encode(each) for each in value]
    if not isinstance(value, str | int | float | None):
        raise BadInput(f"its state holds {describe_value(value)}; only tensors, numbers and text can be stored")
    return value


def _decode(value: Any) -> Any:
    match value:
        case np.ndarray():
            return torch.tensor(value)
        case {"dict": items}:
            return {_decode(key): _decode(each) for key, each in items}
        case {"tuple": items}:
            return tuple(_decode(each) for each in items)
        case list():
            return [_decode(each) for each in value]
    return value
