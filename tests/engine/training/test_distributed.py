"""Several ranks on gloo. Everything here stays on the loopback address."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import ROOT, command, mapped, read, sources

from engine import api
from engine.errors import CallunaError

pytestmark = pytest.mark.slow

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}",
    "OMP_NUM_THREADS": "1",
}


def loopback():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]


def test_two_ranks_make_the_update_of_one_process_with_the_joined_batch():
    script = Path(__file__).with_name("rank_step.py")
    run = subprocess.run(
        [*TORCHRUN, "--nproc-per-node=2", *loopback(), script],
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    errors = json.loads(run.stdout)
    assert len(errors) == 7
    assert all(error < 2e-3 for error in errors.values()), errors


@pytest.mark.parametrize("name", ["fast", "plantgraphnet"])
def test_two_ranks_draw_the_same_map(name, trained, tmp_path):
    scene, result = trained(name)
    # Nine tiles, so one rank runs out first.
    part = {"tile": 192, "extent": "500000,6329990,500010,6330000"}
    options = {**sources(scene), **part}
    alone = mapped(result["model_file"], tmp_path, **options)
    (tmp_path / "two.tif").touch()  # so that the first rank waits for leave to replace it
    api.classify(model_file=result["model_file"], out=tmp_path / "two.tif", devices=2, **options)
    assert np.array_equal(read(tmp_path / "two.tif"), alone)


def test_an_error_in_the_ranks_reaches_the_user(cube, tmp_path):
    with pytest.raises(CallunaError, match="has no field 'art'"):
        api.train(
            **sources(cube),
            labels=cube.labels,
            class_field="art",
            devices=2,
            out=tmp_path / "m.calluna",
        )


def arguments(cube, out):
    return [
        "--image",
        cube.image,
        "--labels",
        cube.labels,
        "--model",
        "cemanet",
        "--epochs",
        2,
        "--without",
        "mfr",
        "--out",
        out,
        "--json",
    ]


def two_nodes(cube, out, *more):
    address = loopback()
    return [
        subprocess.Popen(
            map(
                str,
                [
                    *TORCHRUN,
                    "--nnodes=2",
                    f"--node-rank={node}",
                    *address,
                    "-m",
                    "engine.train",
                    *arguments(cube, out),
                    *more,
                ],
            ),
            env=ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for node in range(2)
    ]


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None
        time.sleep(0.02)


def test_two_nodes_finish_end_when_a_rank_dies_and_resume_exactly(cube, tmp_path):
    whole, broken = tmp_path / "whole.calluna", tmp_path / "broken.calluna"
    first, second = (node.communicate(timeout=300)[0] for node in two_nodes(cube, whole))
    assert second == b""
    counted = np.sum(json.loads(first)["validation"]["confusion"], axis=1)
    alone = api.train(
        image=cube.image,
        labels=cube.labels,
        model="cemanet",
        without=["mfr"],
        epochs=1,
        out=tmp_path / "one.calluna",
    )
    assert counted.tolist() == np.sum(alone["validation"]["confusion"], axis=1).tolist()

    nodes = two_nodes(cube, broken)
    wait_for(tmp_path / "broken.calluna.checkpoints" / "2-epoch.safetensors", nodes[0])
    psutil.Process(nodes[1].pid).children()[0].kill()
    for node in nodes:
        node.communicate(timeout=60)
        assert node.returncode != 0
    assert not broken.exists()

    for node in two_nodes(cube, broken, "--resume"):
        node.communicate(timeout=300)
    assert broken.read_bytes() == whole.read_bytes()
    assert not list(tmp_path.glob("*.checkpoints"))


def test_a_checkpoint_of_another_job_is_not_resumed(cube, tmp_path):
    out = tmp_path / "m.calluna"
    with subprocess.Popen(
        command("train", *arguments(cube, out)), cwd=ROOT, stderr=subprocess.DEVNULL
    ) as run:
        wait_for(tmp_path / "m.calluna.checkpoints" / "2-epoch.safetensors", run)
        run.kill()
    with pytest.raises(CallunaError, match="other settings"):
        api.train(
            image=cube.image,
            labels=cube.labels,
            model="cemanet",
            without=["mfr"],
            epochs=2,
            seed=9,
            resume=True,
            out=out,
        )
