"""Turn a Kaixhin/Rainbow weight file into a policy file."""

import argparse
import shlex
from pathlib import Path

from rainbow.errors import BadInput
from rainbow.settings.algorithm import NetworkSettings
from rainbow.settings.config import EnvSettings
from rainbow.settings.files import read_layer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL.pth", help="read as weights only: no code in it is run")
    parser.add_argument("--game", required=True, help="the game that it was trained on")
    parser.add_argument("--out", type=Path, required=True, metavar="POLICY_FILE", help="a new file")
    parser.add_argument(
        "--value-min", metavar="X", default=NetworkSettings.value_min, help="its --V-min (default: -10)"
    )
    parser.add_argument("--value-max", metavar="X", default=NetworkSettings.value_max, help="its --V-max (default: 10)")


def run(options: argparse.Namespace) -> None:
    from rainbow.archive import check_destination
    from rainbow.envs.source import EnvSource
    from rainbow.settings.games import find_game, implied_sticky_actions

    values = read_layer({"value_min": options.value_min, "value_max": options.value_max})
    if values["value_min"] >= values["value_max"]:
        raise BadInput("value-min must be below value-max")
    game, sticky_actions = find_game(options.game), implied_sticky_actions(options.game)
    env = EnvSettings(game=game, sticky_actions=sticky_actions, preprocessing="kaixhin")
    check_destination(options.out)

    from rainbow.agent.policy import Policy
    from rainbow.agent.policy_file import PolicyHeader
    from rainbow.interop.kaixhin import read_network

    network, spaces = read_network(options.model, **values), EnvSource(env).spaces
    if network.action_count != spaces.action_count:
        raise BadInput(f"{options.model} has {network.action_count} actions, and {game} has {spaces.action_count}")
    found = network.settings
    Policy(network, PolicyHeader(env, found, spaces.layout, tuple(spaces.action_names))).save(options.out)
    print(
        f"Imported a {found.torso} network with {found.hidden_units} hidden units and padding {found.first_padding}, "
        "with Kaixhin/Rainbow's preprocessing.\n"
        f"The file records no game and no value range: assumed {game}, and {found.atoms} atoms on "
        f"[{found.value_min:g}, {found.value_max:g}].\n"
        f"To play it: rainbow evaluate {shlex.quote(str(options.out))}"
    )
