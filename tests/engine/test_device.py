"""A GPU that torch lists, but has no code for."""

import pytest
import torch
from support import mapped, messages

from engine.errors import CallunaError
from engine.runtime.device import find_device

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def old_card(monkeypatch):
    ones = torch.ones

    def failing_on_cuda(*size, device=None, **options):
        if device and torch.device(device).type == "cuda":
            raise RuntimeError(f"{NO_KERNEL}\nSearch for it in the documentation.")
        return ones(*size, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", failing_on_cuda)


def test_the_cpu_takes_over_and_says_so(site, tmp_path):
    with messages() as heard:
        drawn = mapped(site["model"], tmp_path, image=site["image"])
    assert (drawn == mapped(site["model"], tmp_path, image=site["image"], device="cpu")).all()
    assert [f"({NO_KERNEL}). The CPU does the work" in text for text in heard].count(True) == 1


def test_it_is_refused_when_asked_for_or_among_ranks(monkeypatch):
    with pytest.raises(CallunaError, match="cannot use the GPU"):
        find_device("cuda")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(CallunaError, match="cannot use the GPU"):
        find_device()
