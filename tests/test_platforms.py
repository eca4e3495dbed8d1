"""What can be shown of other platforms from this one."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from standalone import Feedback, packaged, plugin
from support import ROOT

UV = Path(sys.executable).with_name("uv")
LOCK = plugin("installation").LOCK
PYTHON = plugin("setup.installer").ENGINE_PYTHON


@pytest.mark.parametrize(
    "platform", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-manylinux_2_28"]
)
def test_the_lock_resolves_to_wheels(platform, tmp_path):
    assert (ROOT / ".python-version").read_text().strip() == PYTHON
    options = ["--python-version", PYTHON, "--python-platform", platform, "--only-binary", ":all:"]
    run = subprocess.run(
        [UV, "pip", "compile", "--no-header", "--no-annotate", *options, LOCK],
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    pinned = re.findall(r"^\S+==\S+", LOCK.read_text(), re.MULTILINE)
    unpinned = set(run.stdout.split()) - set(pinned)
    assert all(re.match("nvidia|cuda|triton", pin) for pin in unpinned), unpinned


@pytest.mark.parametrize("fault", ["no server", "no wheel"])
def test_uvs_own_failures_are_put_down_to_their_causes(fault, tmp_path):
    place = plugin("installation").Installation(tmp_path)
    installer = plugin("setup.installer").Installer(
        place, Feedback(), os.environ | {"UV_HTTP_RETRIES": "0", "UV_CACHE_DIR": str(tmp_path)}
    )
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        source, cause = {
            "no server": (f"--index-url=http://127.0.0.1:{unanswered.getsockname()[1]}", "reached"),
            "no wheel": ("--no-index", "lacks a library"),
        }[fault]
        with pytest.raises(packaged("engine.errors").CallunaError, match=cause):
            installer._uv(UV, "pip", "compile", source, LOCK.name)


def test_the_slurm_example_shares_its_cores_among_the_ranks(tmp_path):
    script = re.search(r"#!/bin/bash.*?(?=```)", (ROOT / "docs/servers.md").read_text(), re.DOTALL)
    stand_ins = "scontrol() { :; }; srun() { printenv OMP_NUM_THREADS; }; "
    cores, ranks = (
        int(re.search(f"--{option}=(\\d+)", script[0])[1])
        for option in ("cpus-per-task", "nproc-per-node")
    )
    variables = {"PATH": os.environ["PATH"], "SLURM_CPUS_PER_TASK": str(cores)}
    threads = subprocess.check_output(["bash", "-c", stand_ins + script[0]], env=variables)
    assert int(threads) * ranks == cores
