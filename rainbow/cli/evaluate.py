"""Play whole episodes with a policy, a rule, or every run of a study, and report the scores."""

import argparse
import json
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path

from rainbow.runs.scoring import score_text
from rainbow.settings.field import flag_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy",
        type=Path,
        metavar="AGENT|RUN_DIR|POLICY_FILE|SWEEP|RULE",
        help="a rule is a MODULE:FUNCTION from an observation to an action",
    )
    parser.add_argument(
        "--against", metavar="RULE|RUN_DIR|POLICY_FILE", help="play it too, on the same episodes, and judge"
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--episodes", metavar="N", help="episodes to play (default: 10; 30 with --against; 1 with --video)"
    )
    length.add_argument("--frames", metavar="N", help="start episodes until this many frames are played")
    parser.add_argument("--step", metavar="N|all", help="play the policy from this step, or every snapshot")
    parser.add_argument("--save", metavar="NAME", help="store the results in each run, for compare --evaluation NAME")
    parser.add_argument(
        "--baselines", action=argparse.BooleanOptionalAction, default=True, help="measure random play and held actions"
    )
    parser.add_argument("--seed", metavar="N", default="0", help="seed of the episodes (default: 0)")
    parser.add_argument("--max-episode-frames", metavar="N", help="cut episodes off here (default: as trained)")
    parser.add_argument("--sticky-actions", metavar="P", help="chance of a repeated action (default: as trained)")
    parser.add_argument("--epsilon", metavar="P", help="chance of a random action")
    parser.add_argument("--noise", action=argparse.BooleanOptionalAction, help="keep the noise on")
    parser.add_argument("--env", metavar="ID", help="the Gymnasium environment; needed if its id names a module")
    parser.add_argument("--env-kwargs", metavar="JSON", help="the environment's arguments (default: as trained)")
    parser.add_argument("--wrappers", nargs="+", metavar="MODULE:NAME", help="its wrappers, if it was trained with any")
    parser.add_argument("--action-names", nargs="+", metavar="WORD", help="a log's words for its actions, in order")
    parser.add_argument("--torso", metavar="MODULE:FUNCTION", help="your own torso, if the policy has one")
    parser.add_argument("--head", metavar="MODULE:FUNCTION", help="your own head, likewise")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    parser.add_argument("--threads", metavar="N", help="cores to use (default: all; up to 4 for baselines)")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record the episodes as .webm, .mp4 or .gif")
    parser.add_argument("--distributions", action="store_true", help="draw each action's values beside the screen")
    parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")


def run(options: argparse.Namespace) -> None:
    from rainbow.evaluation.saved import evaluate

    keywords = {name: value for name, value in vars(options).items() if name not in ("command", "policy", "json")}
    with redirect_stdout(sys.stderr):  # for progress, and whatever an environment prints
        evaluation = evaluate(options.policy, **keywords, quiet=options.json)
    if options.json:
        print(json.dumps(evaluation))
    elif "evaluations" in evaluation:
        print(_describe_many(evaluation, options.policy, options.save))
    else:
        print(_describe(evaluation, options.video))


def _describe_many(results: dict, root: Path, save: str | None) -> str:
    lines = [
        f"{each['run']}, step {each['step']:,}: mean {score_text(each['mean'])} over {len(each['scores'])} episode(s)"
        + "".join(f"; {text}" for text in _against_baselines(each))
        for each in results["evaluations"]
    ]
    lines += [f"left out: {reason}" for reason in results["left_out"]]
    if save:
        lines.append(f"To compare them: rainbow compare {shlex.quote(str(root))} --evaluation {shlex.quote(save)}")
    return "\n".join(lines)


def _against_baselines(evaluation: dict) -> list[str]:
    from rainbow.runs.baseline_file import describe_baselines

    if not evaluation["baselines"]:
        return []
    flag = "" if evaluation["beats_baselines"] else ", which this policy does not beat"
    return [f"baselines: {describe_baselines(evaluation['baselines'])}{flag}"]


def _describe(evaluation: dict, video: Path | None) -> str:
    from rainbow.evaluation.verdict import describe_verdict
    from rainbow.runs.progress import summarize

    unused = "episodes" if evaluation["protocol"]["frame_budget"] else "frame_budget"
    protocol = {name: value for name, value in evaluation["protocol"].items() if name != unused}
    trained = f", after {evaluation['step']:,} steps" if evaluation["step"] else ""
    lines = [
        f"{evaluation['game']}{trained}: {summarize(evaluation)}",
        "scores: " + ", ".join(f"{score:g}" for score in evaluation["scores"]),
        "protocol: "
        + ", ".join(f"{flag_name(name)} {str(value).lower()}" for name, value in protocol.items() if value != ""),
        *_against_baselines(evaluation),
    ]
    lines += [f"simulator: {evaluation['simulator_steps']:,} steps in all"] if "simulator_steps" in evaluation else []
    lines += [describe_verdict(evaluation["against"])] if "against" in evaluation else []
    return "\n".join(lines + ([f"video: {video}"] if video else []))
