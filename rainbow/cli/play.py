"""Watch a shipped agent, a policy or a run in a window, beside its Q-values."""

import argparse
from pathlib import Path

from rainbow.errors import BadInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", nargs="?", type=Path, metavar="AGENT|RUN_DIR|POLICY_FILE", help="left out: list the shipped agents"
    )
    parser.add_argument("--episodes", metavar="N", help="episodes to play (default: until you quit; 1 with --video)")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record as .mp4, .webm or .gif, with no window")
    parser.add_argument("--seed", metavar="N", help="seed of the first episode (default: 0)")
    parser.add_argument("--max-episode-frames", metavar="N", help="cut episodes off here (default: as trained)")
    parser.add_argument("--env", metavar="ID", help="the Gymnasium environment; needed if its id names a module")
    parser.add_argument("--env-kwargs", metavar="JSON", help="the environment's arguments (default: as trained)")
    parser.add_argument("--wrappers", nargs="+", metavar="MODULE:NAME", help="its wrappers, if it was trained with any")
    parser.add_argument("--action-names", nargs="+", metavar="WORD", help="a log's words for its actions, in order")
    parser.add_argument("--torso", metavar="MODULE:FUNCTION", help="your own torso, if the policy has one")
    parser.add_argument("--head", metavar="MODULE:FUNCTION", help="your own head, likewise")


def run(options: argparse.Namespace) -> None:
    from rainbow.evaluation.playing import Asked
    from rainbow.runs.progress import Progress
    from rainbow.settings.files import read_layer
    from rainbow.settings.values import read_count

    given = {name: value for name, value in vars(options).items() if value is not None and name != "command"}
    if options.policy is None:
        if given:
            raise BadInput("name an agent, a run or a policy file; rainbow play alone lists the agents")
        print(_list_agents())
        return
    episodes = read_count("episodes", options.episodes, least=1) if "episodes" in given else int("video" in given)
    names = ("seed", "max_episode_frames", "env", "env_kwargs", "wrappers", "action_names")
    settings = read_layer({name: given[name] for name in names if name in given})
    asked = Asked(settings, episodes, 0, None, {"torso": options.torso, "head": options.head})

    from rainbow.evaluation.watching import watch

    watch(options.policy, asked, options.video, Progress().say)
    if options.video:
        print(f"video: {options.video}")


def _list_agents() -> str:
    from rainbow.agent.policy_file import read_policy_file, shipped_agents
    from rainbow.runs.scoring import score_text

    rows = [f"{'agent':<18}{'preset':<8}{'steps':>10}{'score':>11}"]
    for name, file in shipped_agents().items():
        header = read_policy_file(file).header
        rows.append(f"{name:<18}{header.preset:<8}{header.step:>10,}{score_text(header.score or 0):>11}")
    return "\n".join([*rows, "", "To watch one: rainbow play pong"])
