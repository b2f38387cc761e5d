"""Write a policy as an ONNX model: stacks of frames in, Q-values out."""

import argparse
from pathlib import Path

from rainbow.errors import BadInput


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", type=Path, metavar="AGENT|RUN_DIR|POLICY_FILE", help="a run folder means its policy")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="the model to write")
    parser.add_argument("--torso", metavar="MODULE:FUNCTION", help="your own torso, if the policy has one")
    parser.add_argument("--head", metavar="MODULE:FUNCTION", help="your own head, likewise")


def run(options: argparse.Namespace) -> None:
    from rainbow.api import load_policy
    from rainbow.archive import check_destination

    if options.out.suffix.lower() != ".onnx":
        raise BadInput(f"--out must end in .onnx, not {options.out.name!r}")
    check_destination(options.out, mark=b"preprocessing_steps")  # a key of our metadata
    policy = load_policy(options.policy, torso=options.torso, head=options.head)

    from rainbow.interop.onnx_export import export_onnx

    error = export_onnx(policy, options.out)
    print(f"Wrote {options.out}. Under onnxruntime its Q-values are within {error:.1e} of the policy's.")
