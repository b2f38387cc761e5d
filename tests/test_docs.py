import re
import runpy
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from examples import battery
from rainbow.runs.records import read_lines
from rainbow.settings.config import FIELDS
from rainbow.settings.field import flag_name
from rainbow.settings.ingredients import WITHOUT
from rainbow.settings.resolve import to_config
from rainbow.study.status import diagnose
from tests.runs import MACHINE_DEPENDENT

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "results" / "README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    *examples, onnx_example = blocks("api.md", "python")
    names = {}
    exec("\n".join(examples), names)
    command(*re.search(r"rainbow (export .*)", page("api.md"))[1].split())
    exec(onnx_example, names)
    assert names["result"].steps == 600 and names["q_values"].shape == (2, 6)


@pytest.mark.slow
def test_the_page_on_extending_runs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("extending.md", "python")), {"__name__": "my_idea"})
    Path("sweep.toml").write_text(blocks("extending.md", "toml")[0])
    assert "10 to start" in command("sweep", "sweep.toml", "--out", "out", "--dry-run")


@pytest.mark.slow
def test_the_page_on_environments_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("environments.md", "python")), names)
    assert max(names["result"].evaluation["scores"]) <= 100


@pytest.mark.slow
def test_the_page_on_playing_runs():
    names = {}
    exec("\n".join(blocks("playing.md", "python")), names)
    assert names["score"] == names["agent"]["mean"] == 500 and names["rule"]["beats_baselines"]


@pytest.mark.slow
def test_the_walk_from_a_log_to_a_deployed_policy_runs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    logging, alone, *others = (shlex.split(line, comments=True) for line in blocks("own-data.md", "sh")[0].splitlines())
    runpy.run_path(str(ROOT / f"{logging[-1].replace('.', '/')}.py"), run_name="__main__")
    assert "No score was measured" in command(*alone[1:], "--steps", 200)
    said = "".join(command(*each[1:], "--threads", 1) for each in others)
    assert re.sub(r"[\d,.]*\d", "N", blocks("own-data.md", "text")[0]) in re.sub(r"[\d,.]*\d", "N", said)
    names = {}
    exec(blocks("own-data.md", "python")[0], names)
    assert names["action"] == battery.SELL
    Path("short.csv").write_text(blocks("own-data.md", "csv")[0])
    assert "2 steps in 1 episode(s)" in command("train", "--data", "short.csv", "--dry-run")


@pytest.mark.slow
def test_the_walk_from_a_grid_to_a_paper_runs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("grid.toml").write_text(blocks("studies.md", "toml")[1])
    # The same commands, with fewer and shorter runs and games.
    smaller = {
        "sweep": "--seeds 1 --steps 80 --num-envs 2 --learning-starts 40 --snapshots 2 --eval-episodes 1 "
        "--max-episode-frames 100 --hidden-units 8 --no-fast-path --device cpu",
        "evaluate": "--episodes 1 --threads 1",
        "compare": "",
    }
    for line in blocks("studies.md", "sh")[0].splitlines():
        _, name, *arguments = line.split()
        said = command(name, *arguments, *smaller[name].split())
    report = Path("grid/report-sticky")
    assert "sticky-actions 0.25" in said and "flattered" in said
    assert "n-step=8,learning-rate=0.001" in (table := (report / "games.tex").read_text()) and "best held" in table
    assert all((report / name).exists() for name in ("grid.tex", "grid.pdf", "curves.pdf"))
    assert "best held action" in command("compare", "grid")  # which the sweep measured


def tutorial_commands(start="## 3."):
    text = page("tutorial.md").partition(start)[2]
    return [line.split() for line in re.findall(r"^    rainbow (.*)", text, re.MULTILINE)]


@pytest.mark.slow
def test_the_tutorial_starts_with_watching_and_goes_on_to_a_timed_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr("rainbow.training.planning.minutes.fitted_to", lambda minutes, *_: {"steps": int(80 * minutes)})
    watch, train, follow, plot = tutorial_commands("## 1.")[:4]
    cheaper = "--learning-starts 100 --num-envs 2 --workers 0 --hidden-units 8 --no-fast-path --eval-episodes 0"
    assert "400 steps" in command(*train, *cheaper.split(), "--device", "cpu")
    for playing in (watch, follow):
        assert "episode 1: score" in command(*playing, "--episodes", 1, "--max-episode-frames", 40)
    assert "plot.png" in command(*plot)


def assert_printed(block, printed):
    """The block's lines were printed, in order. Scores and the step of a stop depend on the machine, and may differ."""

    def lines(text):
        text = re.sub(r"mean .* \(sd\)|-?\d+ to -?\d+; \d+ cut", "SCORES", text)
        return re.sub(r"(saved at|Continuing from) step [\d,]+", r"\1 STEP", text).splitlines()

    assert lines(block) and lines(block) == [line for line in lines(printed) if line in lines(block)]


def test_the_tutorial_shows_the_plan_that_is_printed(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert_printed(blocks("tutorial.md", "text")[0], command(*tutorial_commands()[0], "--device", "cpu", "--dry-run"))


@pytest.mark.slow
def test_the_tutorial_shows_evaluations_as_they_are_printed(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    shorter = "--steps 32k --num-envs 50 --workers 0 --update-period-steps 1000 --hidden-units 8 --device cpu"
    assert_printed(blocks("tutorial.md", "text")[1], command(*tutorial_commands()[0], *shorter.split()))


@pytest.mark.slow
def test_the_tutorial_shows_a_stop_and_what_follows_as_they_are_printed(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    _, train, status, evaluate = tutorial_commands()
    cheaper = "--num-envs 4 --workers 0 --update-period-steps 1000 --hidden-units 8 --no-fast-path --eval-episodes 0"
    train += [*cheaper.split(), "--device", "cpu", "--threads", "1", "--log-every", "100"]
    metrics = Path(status[1], "metrics.jsonl")
    with subprocess.Popen([sys.executable, "-m", "rainbow", *train], stderr=subprocess.PIPE, text=True) as run:
        while run.poll() is None and not (metrics.exists() and metrics.stat().st_size):
            time.sleep(0.02)
        run.send_signal(signal.SIGINT)
        stopped = run.communicate()[1]
    assert_printed(blocks("tutorial.md", "text")[2], stopped + command(*train))
    assert_printed("\n".join(blocks("tutorial.md", "text")[3].splitlines()[:2]), command(*status))
    baselines, _ = blocks("tutorial.md", "text")[4].split(", which")  # the verdict depends on the policy
    assert baselines in command(*evaluate[:2], "--episodes", 1, "--threads", 1)  # that game, but unfilmed


def test_the_tutorial_shows_findings_as_status_words_them():
    block = blocks("tutorial.md", "text")[3]
    action, percent = re.search(r"(\w+) is (\d+)% of recent steps", block).groups()
    metrics = [{"reward_share": 0.01, f"action_share/{action}": int(percent) / 100, "priority_ess": 1.0}]
    assert diagnose(to_config({"game": "space_invaders", "preset": "smoke"}), metrics, []) == block.splitlines()[2:]


def test_btr_holds_beta_where_its_page_says():
    btr = to_config({"preset": "btr"})
    assert btr.beta_start == btr.beta_end == 0.2
    assert "β stays at 0.2," in page("recipes/btr.md")


@pytest.mark.slow
def test_the_example_files_are_read(tmp_path, command):
    def saved(name, language):
        (tmp_path / name).write_text(blocks(name, language)[0])
        return tmp_path / name

    assert "200,000 steps" in command("train", "--config", saved("settings.md", "toml"), "--dry-run")
    assert "30 to start" in command("sweep", saved("studies.md", "toml"), "--out", tmp_path / "out", "--dry-run")
    assert "396.2 ± 23.0 (2)" in command("compare", saved("studies.md", "csv"))


def test_the_settings_page_agrees_with_the_code():
    rows = re.findall(r"^\| `--([\w-]+).*?`( ↻)? \| (.*?) ?\| (.*) \|$", page("settings.md"), re.MULTILINE)
    assert {flag.replace("-", "_") for flag, *_ in rows} == FIELDS.keys() - {"preset"}
    for flag, mark, default, meaning in rows:
        field = FIELDS[flag.replace("-", "_")]
        shown = default == "on" if field.type is bool else field.type(default.replace(",", ""))
        expected = field.metadata["resumable"], getattr(to_config(), field.name), field.metadata["help"]
        assert (bool(mark), shown, meaning) == expected


def test_the_page_on_ingredients_has_each_with_its_flag():
    rows = dict(re.findall(r"^\| `no-([\w-]+)` \| `--([\w-]+)", page("ingredients.md"), re.MULTILINE))
    assert rows == {name: flag_name(next(iter(settings))) for name, settings in WITHOUT.items()}


def test_every_metric_is_explained(tiny_run):
    lines = read_lines(tiny_run / "metrics.jsonl") + read_lines(tiny_run / "evaluations.jsonl")
    assert {name for line in lines for name in line if f"`{name.split('/')[0]}" not in page("metrics.md")} == set()


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        target = path.parent / file if file else path
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_promise_of_equal_logs_leaves_out_what_its_tests_do():
    left_out = re.search(r"but for the metrics that measure the machine:(.*?)\.\s", page("resume.md"), re.DOTALL)[1]
    assert set(re.findall(r"`(\w+)`", left_out)) == set(MACHINE_DEPENDENT)
