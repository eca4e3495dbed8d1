"""Which folder may import which."""

import ast
import graphlib
import os
import subprocess
import sys
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

import pytest
from networks import FORMAT_1_NETWORKS, reads_photos

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests" / "released" / "format-1"


def imports_of(folder, root=ROOT):
    """Pairs of a module and a name that it imports anywhere, both as tuples of absolute parts."""
    for path in (root / folder).rglob("*.py"):
        module = ("calluna", *path.relative_to(root).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), ".".join(module[:-1]))
                names = [f"{source}.{alias.name}" for alias in node.names]
            yield from ((module, tuple(name.split("."))) for name in names)


def circle_in(folder, root=ROOT):
    """Folders and modules that lie side by side, at any depth, and import each other."""
    needs = defaultdict(set)
    for module, name in imports_of(folder, root):
        for depth, (own, other) in enumerate(zip(module, name, strict=False)):
            if own != other:
                needs[".".join(module[: depth + 1])].add(".".join(name[: depth + 1]))
                break
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return None


@pytest.mark.parametrize("folder", ["engine", "plugin"])
def test_no_folders_import_each_other_in_a_circle(folder):
    assert circle_in(folder) is None


def test_a_circle_is_found_though_no_module_imports_its_importer(tmp_path):
    files = {"a/one": "from ..b.two import x", "b/three": "def f():\n    from ..a import four"}
    for name, text in files.items():
        (tmp_path / "top" / name).parent.mkdir(parents=True)
        (tmp_path / "top" / f"{name}.py").write_text(text)
    assert circle_in("top", tmp_path) == {"calluna.top.a", "calluna.top.b"}


def test_the_engine_needs_no_qgis_and_no_library_needs_a_command():
    for module, name in imports_of("engine"):
        assert name[0] not in ("qgis", "engine"), module  # in QGIS it is `calluna.engine`
        assert name[:2] != ("calluna", "plugin"), module
        if name[2:3] in [("commands",), ("reproduce",)]:
            assert module[2] in ("commands", name[2]), module


def test_the_plugin_needs_only_what_qgis_brings():
    shared = [("geo", "heath"), ("geo", "colours"), ("geo", "codes")]
    for module, name in [*imports_of("plugin"), *imports_of("engine/tasks")]:
        assert name[0] in {"calluna", "qgis", "processing", "osgeo", *sys.stdlib_module_names}, (
            module
        )
        if module[1] == "plugin" and name[:2] == ("calluna", "engine"):
            assert name[2] in ("tasks", "errors") or name[2:4] in shared, module


@pytest.mark.slow
def test_mapping_loads_no_training_code(trained, tmp_path):
    script = ["import sys", "from engine import api"]
    for name in FORMAT_1_NETWORKS:
        inputs = "image='rgb.tif'" if reads_photos(name) else "image='cube.tif', lidar='height.tif'"
        out = str(tmp_path / f"{name}.tif")
        script.append(f"api.classify(model_file='{name}.calluna', {inputs}, out={out!r})")
    scene, result = trained("fast")
    paths = {"model_file": result["model_file"], "image": scene.image, "out": tmp_path / "new.tif"}
    script.append(f"api.classify(**{ {name: str(path) for name, path in paths.items()} })")
    script.append("print(*sys.modules)")
    run = subprocess.run(
        [sys.executable, "-c", "\n".join(script)],
        cwd=RELEASED,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = [name.split(".") for name in run.stdout.split() if name.startswith("engine.")]
    assert ["engine", "models", "format_1", "texture"] in loaded
    assert ["engine", "models", "fast", "model"] in loaded
    training = {"training", "trainer", "data", "solvers", "annotation", "evaluation"}
    assert [name for name in loaded if training & set(name) and name[1] != "tasks"] == []
