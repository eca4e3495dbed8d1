"""Run a command as a whole process, and measure its time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float  # the peak resident size
    output: str

    @property
    def result(self) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(self.output.splitlines()[-1])
        return result

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure(*command: object) -> Run:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        child = subprocess.Popen([str(part) for part in command], stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - began, status
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{command} failed:\n{output.read()[-2000:]}{errors.read()[-2000:]}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Run(seconds, usage.ru_maxrss * unit / 1e9, output.read())


def calluna(*arguments: object) -> Run:
    return measure(sys.executable, "-m", "engine", *arguments, "--json")


def accuracy(figures: dict[str, Any]) -> str:
    return f"{100 * figures['overall_accuracy']:.2f} / {100 * figures['macro_f1']:.2f}"
