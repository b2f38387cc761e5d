"""A run in progress: `plot`, the curve of `status`, and numbers from an environment's info."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure

from rainbow.study.report.plot import spans
from tests.envs.brought import Corridor
from tests.envs.cases import train
from tests.study.builders import LINE, write_run


def write_rising(root, **settings):
    run = write_run(root, status="running", **settings)
    lines = [LINE | {"step": 100 * index, "score": index, "q_mean": -index} for index in range(1, 121)]
    (run / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + '{"step": 12')
    return run


def test_status_shows_the_recent_score_and_a_curve(tmp_path, command):
    line = command("status", write_rising(tmp_path)).splitlines()[2]
    _, _, curve, rest = line.split(" ", 3)
    assert rest == "118.0 lately (1.0 to 120.0 so far)"
    assert len(curve) == 30 and curve == "".join(sorted(curve)) and set(curve) == set("▁▂▃▄▅▆▇█")
    assert "recent score 118.0" in command("status", tmp_path)


def test_a_point_is_the_mean_of_its_lines_and_the_band_their_range():
    metrics = [{"step": step, "score": step} for step in range(1, 181)]
    assert spans(metrics, "score")[:, [0, -1]].T.tolist() == [[3, 2, 1, 3], [180, 179, 178, 180]]
    assert spans(metrics, "loss").shape == (4, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plot.png", "curves.pdf", "curves.SVG"])
def test_plot_draws_unfinished_runs_and_replaces_only_its_own_file(tmp_path, command, refusal, monkeypatch, name):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *each, **more: figures.append(figure) or save(figure, *each, **more)
    )
    for settings in ({"seed": 1}, {"seed": 2}, {"game": "boxing"}):
        write_rising(tmp_path, **settings)
    options = [] if name == "plot.png" else ["--out", tmp_path / name]
    for _ in range(2):
        assert "band spans" in command("plot", tmp_path, *options)
    lines = {axes.get_title(): axes.get_lines() for axes in figures[0].axes}
    assert len(lines) == 6 and len(lines["pong: loss"]) == 2 and len(lines["boxing: score"]) == 1
    assert lines["pong: mean Q-value"][0].get_xydata()[-1].tolist() == [12_000, -119.5]
    (tmp_path / name).write_bytes(b"mine")
    assert "not this command's to replace" in refusal("plot", tmp_path, *options)


def test_plot_says_what_it_cannot_do(tmp_path, refusal):
    assert "holds no run" in refusal("plot", tmp_path)
    (write_run(tmp_path) / "metrics.jsonl").write_text("")
    assert "logged anything yet" in refusal("plot", tmp_path)
    assert "must end in .png" in refusal("plot", tmp_path, "--out", tmp_path / "plot.bmp")


class Telling(Corridor):
    def __init__(self):
        super().__init__(length=4)

    def step(self, action):
        *outcome, _ = super().step(action)
        ending = {"is success": np.True_} if self.steps == 4 else {}
        return *outcome, {"depth": self.steps, "mood": "fine", "bare_reward": 7} | ending


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_numbers_in_the_info_are_logged_by_name(tmp_path, capsys, workers):
    names = ["depth", "is success", "mood", "bare_reward"]
    result = train(tmp_path, Telling, num_envs=2, log_every=8, log_info=names, workers=workers)
    for line in result.history:
        assert {name: value for name, value in line.items() if "info/" in name} == {
            "info/depth": 2.5,
            "final_info/depth": 4,
            "info/is success": 1,
            "final_info/is success": 1,
            "info/bare_reward": 7,
            "final_info/bare_reward": 7,
        }
    assert result.evaluation["mean"] == 4 and capsys.readouterr().err.count("no number named 'mood'") == 1
