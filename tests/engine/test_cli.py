import contextlib
import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import rasterio.shutil
from click.testing import CliRunner
from support import ROOT, calluna, command, read, run_command, sources

from engine import api, cli
from engine.errors import CallunaError
from engine.tasks import TASKS, Kind


def imported_by(*arguments):
    run = calluna(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    return run, {line.rsplit("|", 1)[-1].strip() for line in run.stderr.splitlines()}


def test_help_info_and_argument_errors_do_not_import_torch(cube_model, cube):
    for arguments, code in [
        (["--help"], 0),
        (["train", "--help"], 0),
        (["info", cube_model], 0),
        (["train", "--model", "unet"], 2),
        (["classify", cube_model, "--image", "missing.tif", "--out", "x.tif"], 1),
        (["outline", "--image", cube.image, "--at", "500050,6329950"], 0),
    ]:
        run, modules = imported_by(*arguments)
        assert run.returncode == code
        assert "click" in modules
        assert "torch" not in modules


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_every_task_is_a_function_with_help_on_each_option(task):
    assert getattr(api, task.name.replace("-", "_")).__doc__ == task.help()
    assert all(parameter.help.endswith((".", ")")) for parameter in task.parameters())


def test_awkward_relative_paths_and_json(cube, cube_model, tmp_path):
    folder = tmp_path / "Næs ø å"
    folder.mkdir()
    shutil.copy(cube.image, folder / "-cube 1.tif")
    shutil.copy(cube_model, folder / "-m.calluna")
    options = [
        "--image",
        "-cube 1.tif",
        "--lidar",
        cube.lidar[0],
        "--out",
        "new/-kort æ.tif",
        "--json",
        "--",
        "-m.calluna",
    ]
    run = calluna("classify", *options, cwd=folder, env={**os.environ, "PYTHONPATH": str(ROOT)})
    assert json.loads(run.stdout)["map"] == str(folder / "new" / "-kort æ.tif")
    assert read(folder / "new" / "-kort æ.tif").all()


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_no_option_given_twice_drops_a_value(task):
    positionals = [(p.choices or ["x"])[0] for p in task.parameters() if p.positional]
    for parameter in task.parameters():
        if not (parameter.many or parameter.positional or parameter.kind is Kind.FLAG):
            first, second = (parameter.choices or ("1", "2"))[:2]
            twice = [parameter.flag, first, parameter.flag, second]
            run = CliRunner().invoke(cli.main, [task.name, *positionals, *twice])
            assert run.exit_code == 1
            assert f"{parameter.flag} takes one value, but was given '{first}" in run.stderr


def test_an_output_never_replaces_an_input(cube, cube_model, tmp_path):
    image = Path(shutil.copy(cube.image, tmp_path / "image.tif"))
    (tmp_path / "link.tif").symlink_to(image)
    rasterio.shutil.copy(image, tmp_path / "mosaic.vrt", driver="VRT")
    for options in (
        {"out": image},
        {"out": tmp_path / "link.tif"},
        {"out": tmp_path / "a.tif", "confidence": tmp_path / "a.tif"},
        {"image": tmp_path / "mosaic.vrt", "out": image},
    ):
        with pytest.raises(CallunaError, match="would destroy"):
            api.classify(
                **{"model_file": cube_model, "image": image, "lidar": cube.lidar, **options}
            )
    assert image.read_bytes() == cube.image.read_bytes()


@pytest.mark.slow
def test_ranks_run_no_module_of_the_working_folder(cube, cube_model, tmp_path, monkeypatch):
    for name in ("engine", "torch", "numpy"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    api.classify(model_file=cube_model, **sources(cube), devices=2, out="map.tif")
    assert read("map.tif").all()
    assert not (tmp_path / "ran").exists()


def jobs(cube, cube_model, folder):
    inputs = ["--image", cube.image, "--lidar", cube.lidar[0]]
    return {
        folder / "m.calluna": [
            "train",
            *inputs,
            "--labels",
            cube.labels,
            "--epochs",
            1,
            "--out",
            folder / "m.calluna",
        ],
        folder / "map.tif": [
            "classify",
            cube_model,
            *inputs,
            "--tile",
            16,
            "--out",
            folder / "map.tif",
        ],
    }


def fails_cleanly(run):
    return run.returncode == 1 and "Traceback" not in run.stderr and run.stderr.count("Error:") == 1


def test_a_full_disk_leaves_the_earlier_output(cube, cube_model, tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    every = jobs(cube, cube_model, tmp_path)
    every[tmp_path / "p.gpkg"] = [
        "patches",
        cube.truth,
        "--classes",
        "grass",
        "--out",
        tmp_path / "p.gpkg",
    ]
    for out, arguments in every.items():
        out.write_bytes(b"earlier")
        run = calluna(
            *arguments, preexec_fn=fill_disk, env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        )
        assert fails_cleanly(run), run.stderr
        assert out.name in run.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"] * 3


def test_a_folder_that_cannot_be_written_is_found_before_the_work(cube, cube_model, tmp_path):
    (tmp_path / "file").touch()
    for arguments in jobs(cube, cube_model, tmp_path / "file" / "below").values():
        run = calluna(*arguments)
        assert fails_cleanly(run)
        assert "Cannot write" in run.stderr
        assert "%" not in run.stderr


def heed_interrupts():
    """A shell makes its background jobs ignore them."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextlib.contextmanager
def at_work(arguments):
    """A run that has reported its first progress."""
    with subprocess.Popen(
        command(*arguments, "--events"),
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=heed_interrupts,
    ) as run:
        next(line for line in run.stdout if '"progress"' in line)
        yield run
        run.communicate()


def test_a_cancel_leaves_nothing(cube, cube_model, tmp_path):
    every = jobs(cube, cube_model, tmp_path).values()
    for arguments, ending in zip(every, (signal.SIGINT, signal.SIGTERM), strict=True):
        with at_work(arguments) as run:
            run.send_signal(ending)
        assert run.returncode == 130
    assert not list(tmp_path.iterdir())


def test_twenty_kills_corrupt_nothing(site, tmp_path):
    chance, labels = random.Random(0), site["labels"].read_bytes()
    model, drawn = tmp_path / "m.calluna", tmp_path / "map.tif"
    every = {
        model: ["train", "--image", site["image"], "--labels", site["labels"], "--out", model],
        drawn: ["classify", site["model"], "--image", site["image"], "--out", drawn],
    }
    # Runs are forked with their libraries loaded, which would otherwise take most of the time.
    forks = multiprocessing.get_context("forkserver")
    loaded = ["support", "engine.commands.train", "engine.commands.classify", "torch._dynamo"]
    forks.set_forkserver_preload(loaded)

    def started(arguments):
        run = forks.Process(target=run_command, args=(list(map(str, arguments)),))
        run.start()
        return run, time.monotonic()

    for out, arguments in every.items():
        run, began = started(arguments)
        run.join()
        duration, whole, killed = time.monotonic() - began, out.read_bytes(), 0
        for _ in range(10):
            out.write_bytes(b"earlier")
            run, _ = started(arguments)
            time.sleep(chance.uniform(0, duration))
            run.kill()
            run.join()
            killed += run.exitcode == -signal.SIGKILL
            assert out.read_bytes() in (b"earlier", whole)
        assert killed
        run, _ = started(arguments)
        run.join()
        assert run.exitcode == 0
    assert site["labels"].read_bytes() == labels
    assert not list(tmp_path.glob(".*"))  # the next run clears what a killed one left
