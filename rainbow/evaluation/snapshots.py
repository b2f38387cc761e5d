"""A snapshot: a policy as plain arrays, which can wait in a checkpoint or go to another process."""

import torch

from rainbow.agent.network import Network
from rainbow.agent.policy import Policy
from rainbow.agent.policy_file import PolicyFile
from rainbow.agent.weights import copy_arrays, to_arrays
from rainbow.settings.parts import Parts


def to_snapshot(policy: Policy) -> PolicyFile:
    return PolicyFile(policy.header, to_arrays(policy.network.state_dict()))


def to_policy(snapshot: PolicyFile, device: torch.device, parts: Parts | None) -> Policy:
    header = snapshot.header
    network = Network(header.network, header.layout, len(header.action_names), parts=parts)
    copy_arrays(snapshot.weights, network.state_dict(), f"the snapshot of step {header.step:,} does not fit")
    return Policy(network.to(device), header)
