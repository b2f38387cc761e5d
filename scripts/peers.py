"""PFRL's and Tianshou's Rainbow, set up with our settings, for benchmark_training.py.

Each uses its own agent, replay and noisy layer, on our emulator and a network of the same shape as ours.
A contender is a function that plays a number of steps, with the updates that fall due.
"""

from collections import deque

import gymnasium
import numpy as np
import torch
from torch import nn

from rainbow.agent.nets.torsos import CONVOLUTIONS
from rainbow.envs.atari import AtariEnv

CPU = torch.device("cpu")


class PeerNetwork(nn.Module):
    """Scaled stacks → probabilities [batch, actions, atoms]."""

    def __init__(self, config, action_count, noisy_layer):
        super().__init__()
        layers, channels = [], config.history
        for outputs, kernel, stride, *_ in CONVOLUTIONS[config.torso]:
            layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU()]
            channels = outputs
        self.torso = nn.Sequential(*layers, nn.Flatten())
        features, hidden = self.torso(torch.zeros(1, config.history, 84, 84)).shape[1], config.hidden_units
        self.value, self.advantage = (
            nn.Sequential(noisy_layer(features, hidden), nn.ReLU(), noisy_layer(hidden, rows * config.atoms))
            for rows in (1, action_count)
        )
        self.atoms = config.atoms

    def forward(self, stacks):
        features = self.torso(stacks)
        advantages = self.advantage(features).unflatten(1, (-1, self.atoms))
        return (self.value(features)[:, None] + advantages - advantages.mean(1, keepdim=True)).softmax(2)


def pfrl_contender(config, device=CPU):
    import pfrl
    from pfrl.wrappers.atari_wrappers import LazyFrames

    support = torch.linspace(config.value_min, config.value_max, config.atoms, device=device)

    def noisy_layer(inputs, outputs):
        return pfrl.nn.FactorizedNoisyLinear(nn.Linear(inputs, outputs), sigma_scale=config.noise_sigma)

    class QFunction(PeerNetwork):
        def forward(self, stacks):
            return pfrl.action_value.DistributionalDiscreteActionValue(super().forward(stacks), support)

    env = AtariEnv(config.game)
    network = QFunction(config, env.action_space.n, noisy_layer)
    replay = pfrl.replay_buffers.PrioritizedReplayBuffer(
        config.replay_capacity, alpha=config.priority_exponent, beta0=config.beta_start, num_steps=config.n_step
    )
    agent = pfrl.agents.CategoricalDoubleDQN(
        network,
        torch.optim.Adam(network.parameters(), config.learning_rate, eps=config.adam_epsilon),
        replay,
        gpu=device.index if device.type == "cuda" else None,
        gamma=config.discount,
        explorer=pfrl.explorers.Greedy(),
        replay_start_size=config.learning_starts,
        minibatch_size=config.batch_size,
        update_interval=config.update_period_steps,
        target_update_interval=config.target_period_updates * config.update_period_steps,
        phi=lambda stack: np.asarray(stack, np.float32) / 255,
        max_grad_norm=config.max_gradient_norm,
    )
    frames = deque([env.reset(seed=1)[0][None]] * config.history, maxlen=config.history)

    def play(steps):
        for _ in range(steps):
            frame, reward, terminated, truncated, _ = env.step(agent.act(LazyFrames(list(frames), stack_axis=0)))
            frames.append(frame[None])
            agent.observe(LazyFrames(list(frames), stack_axis=0), np.sign(reward), terminated, truncated)
            if terminated or truncated:
                frames.extend([env.reset()[0][None]] * config.history)
        return agent.optim_t

    return play


def tianshou_contender(config):
    from tianshou.algorithm import RainbowDQN
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, PrioritizedVectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.discrete import NoisyLinear
    from tianshou.utils.torch_utils import policy_within_training_step

    class Model(PeerNetwork):
        def forward(self, obs, state=None, info=None):
            return super().forward(torch.as_tensor(obs, dtype=torch.float32) / 255), state

    env = gymnasium.wrappers.FrameStackObservation(AtariEnv(config.game), config.history)
    env = gymnasium.wrappers.ClipReward(env, -1, 1)
    model = Model(config, env.action_space.n, lambda *sizes: NoisyLinear(*sizes, config.noise_sigma))
    policy = C51Policy(
        model=model,
        action_space=env.action_space,
        num_atoms=config.atoms,
        v_min=config.value_min,
        v_max=config.value_max,
    )
    algorithm = RainbowDQN(
        policy=policy,
        optim=AdamOptimizerFactory(config.learning_rate, eps=config.adam_epsilon),
        gamma=config.discount,
        n_step_return_horizon=config.n_step,
        target_update_freq=config.target_period_updates,
    )
    replay = PrioritizedVectorReplayBuffer(
        config.replay_capacity,
        buffer_num=1,
        alpha=config.priority_exponent,
        beta=config.beta_start,
        stack_num=config.history,
        ignore_obs_next=True,
        save_only_last_obs=True,
    )
    collector = Collector(algorithm, DummyVectorEnv([lambda: env]), replay)
    collector.reset()
    updates = 0

    def play(steps):
        nonlocal updates
        with policy_within_training_step(policy):
            for _ in range(steps // config.update_period_steps):
                collector.collect(n_step=config.update_period_steps)
                if len(replay) > config.learning_starts:
                    algorithm.update(replay, config.batch_size)
                    updates += 1
        return updates

    return play
