import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import rainbow
from tests.runs import VECTORS

ROOT = Path(rainbow.__file__).parents[1]
BASE = {"archive", "digests", "errors", "jit", "layout"}
# Each may import only those after it.
LAYERS = [
    "cli",
    "study",
    "training",
    "evaluation",
    "interop",
    "runs",
    "backends",
    "agent",
    "replay",
    "data",
    "envs",
    "settings",
]
BANNED = {
    "study": {"training", "interop", "backends", "agent", "torch"},
    "runs": {"backends", "torch"},
    "backends": {"envs", "ale_py", "gymnasium"},
    "agent": {"envs", "ale_py", "gymnasium"},
    "replay": {"envs", "settings", "torch", "ale_py", "gymnasium"},
    "data": {"torch"},
    "envs": {"torch"},
    "settings": {"torch"},
}


def nodes(layer=""):
    for path in (ROOT / "rainbow" / layer).rglob("*.py"):
        yield from ((path, node) for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def imports(layer):
    for _, node in nodes(layer):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def loaded_by(program):
    report = "\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program + report], text=True, cwd=ROOT).split())


def test_every_package_is_a_layer():
    assert {path.parent.name for path in (ROOT / "rainbow").glob("*/__init__.py")} == set(LAYERS)


def test_every_folder_of_code_is_a_package_that_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent for path in (ROOT / "rainbow").rglob("*.py")}
    assert {folder for folder in folders if not (folder / "__init__.py").exists()} == set()
    assert {".".join(folder.relative_to(ROOT).parts) for folder in folders} - set(listed) == set()


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_down(layer):
    names = list(imports(layer))
    ours = {name[1] for name in names if name[0] == "rainbow" and len(name) > 1}
    assert ours <= BASE | set(LAYERS[LAYERS.index(layer) :])
    assert not (ours | {name[0] for name in names}) & BANNED.get(layer, set())


@pytest.mark.slow
def test_a_leading_underscore_means_this_module_only():
    def is_private(name):
        return name.startswith("_") and not name.endswith("__")

    defined, used = set(), set()
    for path, node in nodes():
        if isinstance(node, ast.FunctionDef):
            defined.add((path, node.name))
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):  # a dataclass's field
            defined.add((path, node.target.id))
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            (defined if isinstance(node.ctx, ast.Store) else used).add((path, node.attr))
    of_libraries = {"_asdict", "_replace", "_option_string_actions", "_exit", "_foreach_lerp_"}
    assert {(file, name) for file, name in used - defined if name not in of_libraries} == set()
    assert [name for name in imports("") if is_private(name[-1])] == []


@pytest.mark.slow
def test_studies_and_run_folders_load_no_torch():
    paths = [path for layer in ("study", "runs") for path in (ROOT / "rainbow" / layer).rglob("[a-z]*.py")]
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    assert "torch" not in loaded_by("import " + ", ".join(modules))


def test_help_loads_nothing_heavy():
    loaded = loaded_by("from rainbow.cli.main import main; main([])")
    assert "usage:" in loaded and not loaded & {"torch", "numpy", "numba", "gymnasium"}


@pytest.mark.slow
def test_the_interface_loads_no_torch_until_it_is_used():
    assert "torch" not in loaded_by(
        "import rainbow, rainbow.replay; rainbow.train, rainbow.load_policy, rainbow.evaluate"
    )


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


@pytest.mark.slow
def test_a_read_only_install_with_no_home_trains(tmp_path):
    shutil.copytree(ROOT / "rainbow", tmp_path / "rainbow", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    # A file in the way stops root too, which permissions would not.
    for path in (tmp_path / "rainbow").rglob("__init__.py"):
        path.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    program = f"import rainbow, rainbow.backends.cpu.backend; rainbow.train(**{VECTORS}, run_dir='run'); print(rainbow)"
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    assert "Done." in said and str(tmp_path) in said


def test_every_dependency_declares_a_lowest_version():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert [each for each in requirements if not re.fullmatch(r"[\w-]+>=[\d.]+", each)] == []


@pytest.mark.slow
def test_sizing_the_network_of_fast_does_not_import_torchs_compiler():
    program = "import rainbow; rainbow.train(game='pong', preset='fast', device='cpu', dry_run=True, quiet=True)"
    loaded = loaded_by(program)
    assert "torch" in loaded and "torch._dynamo" not in loaded
