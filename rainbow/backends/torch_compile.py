"""`torch.compile` for a learner's loss and acting. No module is changed, so what is stored needs no compiler."""

import torch

from rainbow.agent.learner import best_actions, rainbow_loss
from rainbow.backends.plain import PlainBackend
from rainbow.backends.self_check import switch_with_self_check


def compile_learner(backend: PlainBackend, num_envs: int) -> None:
    """It stays as it is, with a warning, if the compiled code fails its trial."""
    learner = backend.learner

    def switch_on() -> None:
        for network in (learner.online, learner.target):
            network.layout.fill_caches()
        options: dict = {"fallback_random": True}  # dropout draws what it would draw eagerly
        learner.compute_loss = torch.compile(rainbow_loss, dynamic=False, options=options)
        learner.compute_actions = torch.compile(best_actions, dynamic=False, options=options)

    def switch_off() -> None:
        learner.compute_loss, learner.compute_actions = rainbow_loss, best_actions

    switch_with_self_check(
        backend, num_envs, switch_on, switch_off, "torch.compile", "--no-compile", rounds_otherwise=True
    )
