import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rainbow

ROOT = Path(rainbow.__file__).parents[1]
BASE = {"archive", "config", "errors", "seeds"}
# What each part may import from the rest, and the libraries that it must not import.
RULES = {
    "envs": (BASE, {"torch"}),
    "replay": (BASE, {"torch", "ale_py", "gymnasium"}),
    "agent": (BASE | {"replay"}, {"ale_py", "gymnasium"}),
    "settings": (BASE | {"envs", "agent"}, {"torch"}),
    "training": (BASE | {"envs", "replay", "agent", "settings"}, set()),
    "study": (BASE | {"envs", "settings", "training"}, {"torch"}),
}


def imports(part):
    for path in (ROOT / "rainbow" / part).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((prefix + alias.name).split(".") for alias in node.names)


def loaded_by(program):
    report = "\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program + report], text=True, cwd=ROOT).split())


@pytest.mark.parametrize("part", RULES)
def test_imports_point_one_way(part):
    allowed, banned = RULES[part]
    names = list(imports(part))
    assert {name[1] for name in names if name[0] == "rainbow" and len(name) > 1} <= allowed | {part}
    assert not {name[0] for name in names} & banned


def test_help_loads_nothing_heavy():
    loaded = loaded_by("from rainbow.cli.main import main; main([])")
    assert "usage:" in loaded and not loaded & {"torch", "numpy", "numba", "gymnasium"}


def test_the_interface_loads_no_torch_until_it_is_used():
    assert "torch" not in loaded_by("import rainbow, rainbow.replay; rainbow.train, rainbow.load_policy")


@pytest.mark.slow
def test_an_installed_copy_has_its_presets_and_data(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    for name in ("rainbow", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = ["-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, *install, source], check=True)
    wanted = {path.relative_to(source) for path in (source / "rainbow").rglob("*.*")}
    wanted |= {"rainbow/presets" / path.relative_to(source / "configs") for path in (source / "configs").rglob("*.*")}
    assert {path for path in wanted if not (target / path).exists()} == set()
    arguments = ["-m", "rainbow", "train", "--game", "pong", "--preset", "smoke", "--dry-run"]
    assert "3,000 steps" in subprocess.check_output([sys.executable, *arguments], cwd=target, text=True)
