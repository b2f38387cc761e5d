import runpy
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[1] / "scripts"
COMMANDS = [path.name for path in sorted(SCRIPTS.glob("*.py")) if "argparse" in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_measuring_script_finds_all_that_it_imports(name, monkeypatch, capsys):
    if name == "benchmark_replay.py":
        pytest.importorskip("cpprb")
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setattr("sys.argv", [name, "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(SCRIPTS / name), run_name="__main__")
    assert f"usage: {name}" in capsys.readouterr().out
