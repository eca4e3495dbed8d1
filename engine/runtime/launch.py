"""Run a task on several devices of this machine, through torchrun."""

import json
import os
import re
import subprocess  # nosec B404: starts this same Python
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE  # nosec B404

import torch

from ..errors import CallunaError
from ..tasks.declare import Result, Task
from . import progress
from .device import present_device


def needs_launch(devices: int) -> bool:
    return devices > 1 and "TORCHELASTIC_RUN_ID" not in os.environ


def launch(task: Task, devices: int, wanted_device: str) -> Result:
    """Start the ranks, pass on what the first one reports, and return its result."""
    _require_devices(devices, present_device(wanted_device))
    root = str(Path(__file__).parents[2])
    environment = {
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // devices)),
        **os.environ,
        "PYTHONSAFEPATH": "1",  # or `-m` would run any module of that name in the working folder
        "PYTHONPATH": os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")])),
    }
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={devices}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "--", "engine", *task.arguments(), "--events"]
    ending: dict[str, Result] = {}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=log, env=environment) as ranks,  # nosec B603
    ):
        try:
            for line in ranks.stdout or ():
                if line.startswith(b"{"):
                    event = json.loads(line)
                    ending.setdefault(event["event"], event)
                    _pass_on(event)
                    if event["event"] == "replacing" and ranks.stdin:
                        objection = progress.listener().replacing(list(map(Path, event["paths"])))
                        ranks.stdin.write(f"{objection}\n".encode())
                        ranks.stdin.flush()
        except BaseException:
            ranks.terminate()
            raise
        if ranks.wait() == 0:
            result: Result = ending["result"]["result"]
            return result
        if "error" in ending and ending["error"]["text"] != "Cancelled.":
            raise CallunaError(ending["error"]["text"])
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()
    causes = [line.strip() for line in lines if re.search(r"\w+Error: \S|Signal \d+", line)]
    raise CallunaError(
        f"One of the {devices} processes died ({causes[0] if causes else 'no cause given'}). "
        "Check the machine's memory. Training goes on from its last epoch with --resume, and "
        "mapping to a .vrt from its last part."
    )


def _require_devices(devices: int, device: torch.device) -> None:
    if sys.platform == "win32":
        raise CallunaError(
            "Several devices cannot be used on Windows, where torch's build lacks libuv and NCCL. "
            "Leave --devices at 1, or use Linux."
        )
    available = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device.type, devices)
    if devices > available:
        raise CallunaError(
            f"{devices} devices were asked for, but there is {available} of type "
            f"{device.type.upper()}. Lower --devices."
        )


def _pass_on(event: Result) -> None:
    listener = progress.listener()
    if event["event"] == "progress":
        listener.progress(event["stage"], event["done"], event["total"], event["overall"])
    elif event["event"] in ("message", "warning"):
        listener.message(event["text"], warning=event["event"] == "warning")
    elif event["event"] == "scratch":
        listener.scratch(Path(event["path"]))
