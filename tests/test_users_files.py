"""No command changes a file that it cannot show to be its own, and a damaged file of ours strands nothing."""

import json
import shutil
from pathlib import Path

import cv2
import pytest
from PIL import Image

import rainbow
from rainbow.runs.folder import RunFolder
from tests.runs import VECTORS, contents, flags, outcome
from tests.study.builders import write_run, write_scores
from tests.training.test_resume import stop_at

SWEEP = ["sweep", *flags(VECTORS), "--dry-run", "--out"]
JOB = "CartPole-v1/classic-control-full-seed1"
V1 = Path(__file__).parent / "formats" / "v1"


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    return write_scores(tmp_path_factory.mktemp("scores") / "scores.csv", mine={"Maze": [1, 2]})


@pytest.mark.parametrize("summary", ["{}", '{"baseline": "a"}', "not JSON"])
def test_a_foreign_summary_does_not_make_a_folder_a_report(tmp_path, refusal, scores, summary):
    for name, text in {"comparison.json": summary, "curves.png": "mine", "runs.csv": "mine"}.items():
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    assert "would overwrite" in refusal("compare", scores, "--out", tmp_path)
    assert contents(tmp_path) == before


def test_a_report_spares_what_the_user_added_or_edited(tmp_path, command, refusal, scores):
    command("compare", scores, "--out", tmp_path)
    (tmp_path / "curves.png").write_text("mine")
    command("compare", scores, "--out", tmp_path)
    assert (tmp_path / "curves.png").read_text() == "mine"
    (tmp_path / "games.tex").write_text("polished")
    before = contents(tmp_path)
    assert "games.tex" in refusal("compare", scores, "--out", tmp_path)
    assert contents(tmp_path) == before


def test_a_report_without_checksums_is_left_alone(tmp_path, command, refusal, scores):
    command("compare", scores, "--out", tmp_path)
    (tmp_path / ".rainbow-report.json").unlink()
    before = contents(tmp_path)
    assert "would overwrite" in refusal("compare", scores, "--out", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("sweep.json", '{"method": "bayes"}'),
        ("sweep.json", '{"format_version": 1, "runs": [3]}'),
        ("sweep.json", "notes"),
        (f"{JOB}/train.log", "epoch 1"),
        (f"{JOB}/train.log", "rainbow notes"),
    ],
)
def test_a_sweep_spares_foreign_files(tmp_path, refusal, name, text):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    assert str(tmp_path / name) in refusal(*SWEEP, tmp_path)


def test_a_sweep_continues_a_job_that_left_only_a_log(tmp_path, command):
    (tmp_path / JOB).mkdir(parents=True)
    (tmp_path / JOB / "train.log").write_text("rainbow: stopped by SIGINT\n")
    (tmp_path / "sweep.json").write_text(json.dumps({"format_version": 1, "runs": [{"path": JOB, "steps": 200}]}))
    assert "1 to start" in command(*SWEEP, tmp_path)


@pytest.mark.parametrize("text", ["", "\0\0\0", '{\n  "format_version": 1,\n  "ru'])
def test_a_sweep_takes_its_torn_list_for_its_own(tmp_path, command, refusal, text):
    (tmp_path / "sweep.json").write_text(text)
    assert "running the sweep again rewrites it" in refusal("status", tmp_path)
    assert "1 to start" in command(*SWEEP, tmp_path)


@pytest.mark.parametrize(("name", "text"), [("run.json", '{"lr": 1}'), ("run.json", "notes"), (".lock", "mine")])
def test_training_spares_foreign_files(tmp_path, refusal, name, text):
    (tmp_path / name).write_text(text)
    assert name in refusal("train", *flags(VECTORS), "--run-dir", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, text)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.gif", "a.webm", "a.mp4", pytest.param("a.onnx", marks=pytest.mark.slow)])
def test_a_named_output_replaces_only_an_earlier_one(tiny_run, tmp_path, command, refusal, name):
    path = tmp_path / name
    recording = ["evaluate", tiny_run, "--max-episode-frames", 60, "--video", path]
    arguments = ["export", tiny_run, "--out", path] if name == "a.onnx" else recording
    path.write_text("mine")
    assert "not this command's to replace" in refusal(*arguments)
    assert path.read_text() == "mine"
    path.unlink()
    command(*arguments)
    command(*arguments)
    if name == "a.gif":
        assert Image.open(path).n_frames > 5
    elif name != "a.onnx":
        assert cv2.VideoCapture(str(path)).read()[0]


DAMAGES = {
    "empty": lambda text: "",
    "torn": lambda text: text[:60],
    "zeros": lambda text: "\0" * len(text),
    "a list": lambda text: "[]",
    "no step": lambda text: text.replace('"step"', '"stop"'),
    "text for a step": lambda text: json.dumps(json.loads(text) | {"step": "x"}),
    "unknown status": lambda text: json.dumps(json.loads(text) | {"status": "x"}),
    "a list for an identity": lambda text: json.dumps(json.loads(text) | {"environment": [1]}),
    "missing": None,
}


@pytest.fixture(scope="module")
def stopped_and_whole(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    stop_at(133, root / "stopped", **VECTORS)
    rainbow.train(**VECTORS, run_dir=root / "whole", quiet=True)
    return root


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_lost_record_is_rebuilt(stopped_and_whole, tmp_path, command, damage):
    root = shutil.copytree(stopped_and_whole, tmp_path / "runs")
    for record in root.glob("*/run.json"):
        if damage:
            record.write_text(damage(record.read_text()))
        else:
            record.unlink()
    stopped, whole, *_ = command("status", root).splitlines()
    assert "interrupted, step 133 of 200" in stopped and "done, step 200 of 200" in whole
    assert "Continuing from step 133" in command("train", *flags(VECTORS), "--run-dir", root / "stopped")
    assert "already finished" in command("train", *flags(VECTORS), "--run-dir", root / "whole")
    assert outcome(root / "stopped") == outcome(root / "whole")
    assert [json.loads(path.read_text())["status"] for path in root.glob("*/run.json")] == ["done", "done"]


def test_a_rebuilt_record_keeps_the_reading_that_the_run_had(stopped_and_whole, tmp_path):
    sources = {False: next(V1.glob("sweep/*/*")), True: stopped_and_whole / "whole"}
    for has_layout, source in sources.items():
        folder = RunFolder(shutil.copytree(source, tmp_path / str(has_layout)))
        folder.record.write_text("")
        assert ("environment" in folder.read_record()) == has_layout


@pytest.mark.parametrize("name", ["metrics.jsonl", "evaluations.jsonl"])
@pytest.mark.parametrize("line", [b"{}", b"3", b'{"step": "x"}', b'{"step": 1, "label": "\xe9"}'])
def test_a_mistyped_log_is_a_damaged_file(tmp_path, refusal, name, line):
    path = write_run(tmp_path) / name
    path.write_bytes(line + b"\n" + path.read_bytes())
    assert f"{name}, line 1 is damaged" in refusal("compare", tmp_path, "--out", tmp_path / "report")
