"""SPR's auxiliary loss (Schwarzer et al. 2021): from the features and the next actions, predict later features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rainbow.agent.batches import TensorBatch
from rainbow.agent.nets.initial_weights import rescale
from rainbow.agent.nets.layers import Convolution, Dense
from rainbow.agent.nets.normalisation import MinMax
from rainbow.agent.network import Network, Networks
from rainbow.errors import BadInput
from rainbow.settings.algorithm import LearnerSettings

_LEAST_NORM = 1e-3


class SelfPrediction(nn.Module):
    def __init__(self, network: Network, settings: LearnerSettings, generator: torch.Generator) -> None:
        super().__init__()
        if len(network.feature_shape) != 3:
            raise BadInput(
                "auxiliary-loss spr convolves a map of features, which only a built-in torso on one image or grid "
                "gives; use --auxiliary-loss none"
            )
        self.future_steps, self._weight = settings.spr_steps, settings.spr_weight
        channels, width = network.feature_shape[0], network.hidden_count
        first = Convolution(channels + network.action_count, channels, 3, 1, 1, generator)
        second = Convolution(channels, channels, 3, 1, 1, generator)
        between = nn.BatchNorm2d(channels) if settings.spr_batch_norm else nn.Identity()
        last = MinMax() if network.settings.min_max_features else nn.Identity()
        self.transition = nn.Sequential(first, nn.ReLU(), between, second, nn.ReLU(), last)
        self.predictor = Dense(width, width, generator)
        rescale(network.settings.initial_weights, [first, second], output_layers=[self.predictor])

    def forward(self, networks: Networks, batch: TensorBatch) -> Tensor:
        assert batch.features is not None and batch.future_actions is not None
        assert batch.future_obs is not None and batch.future_mask is not None
        online, target = networks.online, networks.target
        maps, predicted = batch.features.unflatten(1, online.feature_shape), []
        for actions in batch.future_actions.unbind(1):
            maps = self.transition(_with_action_planes(maps, actions, online.action_count))
            predicted.append(maps.flatten(1))
        predictions = self.predictor(online.hidden(torch.stack(predicted, 1)))
        with torch.no_grad():
            later_features = networks.features(target.torso, batch.future_obs.flatten(0, 1))
            seen = target.hidden(later_features).view_as(predictions)
        distances = (_direction(predictions) - _direction(seen)).square().sum(-1)
        return self._weight * (distances * batch.future_mask).mean(1)


def _with_action_planes(maps: Tensor, actions: Tensor, action_count: int) -> Tensor:
    is_taken = actions[:, None] == torch.arange(action_count, device=actions.device)  # `one_hot` reads its input back
    planes = is_taken.float()[:, :, None, None].expand(-1, -1, *maps.shape[2:])
    return torch.cat([maps, planes], 1)


def _direction(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors, dim=-1, eps=_LEAST_NORM)
