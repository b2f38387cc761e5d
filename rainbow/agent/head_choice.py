"""The head that the settings name: a built-in one, or a user's own."""

import torch
from torch import Tensor

from rainbow.agent import heads
from rainbow.agent.own_parts import check_output, describe_value, make_module
from rainbow.agent.seeding import seeded
from rainbow.errors import BadInput
from rainbow.settings.algorithm import LearnerSettings, NetworkSettings
from rainbow.settings.parts import Part, blaming

_MOST_OUTPUTS = 10**6
_PROBE_SHAPE = (2, 3)  # samples and actions


def built_in_head(
    settings: NetworkSettings, learning: LearnerSettings, feature_count: int, generator: torch.Generator
) -> heads.Head:
    match settings.head_kind:
        case "scalar":
            return heads.PAL(learning.pal_exponent, learning.pal_threshold) if learning.pal else heads.Scalar()
        case "qr-dqn":
            return heads.QRDQN(settings.quantile_count)
        case "iqn":
            return heads.IQN(settings.quantile_count, feature_count, generator)
    kind = heads.HLGauss if settings.head_kind == "hl-gauss" else heads.Categorical
    return kind(settings.atoms, settings.value_min, settings.value_max, learning.priority_signal == "kl")


class OwnHead(heads.Head):
    """A user's module, with a check on all that it gives."""

    def __init__(self, part: Part, seed: int) -> None:
        super().__init__()
        cpu = torch.device("cpu")
        with blaming(part.setting, part.name), cpu, seeded(seed, cpu):
            self.own = make_module(part).eval()
            outputs = getattr(self.own, "outputs", None)
            if not (isinstance(outputs, int) and 1 <= outputs <= _MOST_OUTPUTS):
                raise BadInput(f"its `outputs` must be an int from 1 to {_MOST_OUTPUTS:,}, not {outputs!r}")
            self.outputs, self.can_mix = outputs, hasattr(self.own, "mix")  # a mean of logits, say, would be wrong
            with torch.no_grad():
                self.q_values(torch.rand(*_PROBE_SHAPE, outputs))

    def q_values(self, outputs: Tensor) -> Tensor:
        q_values = self.own.q_values(outputs)  # type: ignore[operator]
        check_output(q_values, outputs.shape[:-1], "q_values")
        return q_values

    def loss(self, outputs: Tensor, next_outputs: Tensor, returns: Tensor, discounts: Tensor) -> tuple[Tensor, Tensor]:
        pair = self.own.train().loss(outputs, next_outputs, returns, discounts)  # type: ignore[operator]
        self.own.eval()
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise BadInput(f"loss must give a pair, of losses and priorities, but it gave {describe_value(pair)}")
        for each in pair:
            check_output(each, returns.shape, "loss")
        if not pair[0].requires_grad:
            raise BadInput("its loss has no gradient, so nothing would learn from it")
        return pair[0], pair[1].abs()  # a TD error may be given with its sign

    def mix(self, outputs: Tensor, chances: Tensor) -> Tensor:
        mixed = self.own.mix(outputs, chances)  # type: ignore[operator]
        check_output(mixed, outputs[:, 0].shape, "mix")
        return mixed
