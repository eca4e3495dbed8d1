"""What the set-up decides before it downloads, and what it says when a step fails."""

import os
import platform

import pytest
import torch
from standalone import Feedback, packaged, plugin

machine, builds = plugin("setup.machine"), plugin("setup.builds")
CallunaError = packaged("engine.errors").CallunaError
WINDOWS, MACOS, LINUX = machine.WINDOWS, machine.MACOS, machine.LINUX
APPLE, INTEL = "root:xnu/RELEASE_ARM64_T6000", "root:xnu/RELEASE_X86_64"


def pretend(patch, system, processor, release="", version="", libc=("glibc", "2.36")):
    facts = {"system": system, "machine": processor, "release": release, "version": version}
    for name, fact in {**facts, "libc_ver": libc}.items():
        patch.setattr(platform, name, lambda fact=fact: fact)


@pytest.mark.parametrize("processor", ["arm64", "x86_64"])
def test_apple_silicon_gets_its_own_build_even_under_an_intel_qgis(processor, monkeypatch):
    pretend(monkeypatch, "Darwin", processor, "23.1.0", APPLE)
    assert machine.find_target() == MACOS


def test_windows_on_arm_gets_the_build_that_it_emulates(monkeypatch, tmp_path):
    pretend(monkeypatch, "Windows", "ARM64")
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    (tmp_path / "System32").mkdir()
    (tmp_path / "System32" / "msvcp140.dll").touch()
    assert machine.find_target() == WINDOWS


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        (("Darwin", "x86_64", "24.0.0", INTEL), "Intel processor"),
        (("Darwin", "arm64", "22.6.0", APPLE), "macOS 14 or later"),
        (("Linux", "aarch64"), "Linux on aarch64"),
        (("Linux", "x86_64", "", "", ("glibc", "2.17")), "glibc 2.28"),
        (("Linux", "x86_64", "", "", ("musl", "1.2")), "glibc 2.28"),
        (("FreeBSD", "amd64"), "FreeBSD"),
        (("Windows", "AMD64"), r"Visual C\+\+"),
    ],
)
def test_an_unfit_machine_is_refused_before_anything_is_made(facts, cause, monkeypatch, tmp_path):
    pretend(monkeypatch, *facts)
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path))
    place = plugin("installation").Installation(tmp_path / "calluna")
    with pytest.raises(CallunaError, match=cause):
        plugin("setup.installer").Installer(place, Feedback(), os.environ).install("auto")
    assert not place.folder.exists()


@pytest.mark.parametrize(
    ("wanted", "target", "cards", "expected", "warning"),
    [
        ("auto", WINDOWS, [], ["standard"], ""),
        ("auto", LINUX, ["NVIDIA-SMI has failed"], ["cpu", "standard"], ""),
        ("auto", MACOS, [], ["standard"], ""),
        ("auto", WINDOWS, ["8.9, 581.29"], ["cu132", "cu126", "standard"], ""),
        ("auto", LINUX, ["9.0, 580.65.06"], ["cu132", "standard"], ""),
        ("auto", WINDOWS, ["6.1, 581.29"], ["cu126", "standard"], ""),  # a GTX 1080
        ("auto", LINUX, ["8.6, 535.10"], ["cu126", "cpu", "standard"], ""),
        ("auto", WINDOWS, ["12.0, 572.16"], ["standard"], "needs 580 or later"),
        ("auto", WINDOWS, ["3.5, 474.30"], ["standard"], "too old"),
        ("cpu", LINUX, ["9.0, 580.65"], ["cpu", "standard"], ""),
        ("standard", LINUX, [], ["standard"], ""),
    ],
)
def test_the_smallest_build_that_serves(wanted, target, cards, expected, warning, monkeypatch):
    monkeypatch.setenv("PATH", "")
    warnings = []
    assert builds.builds_to_try(wanted, target, cards, warnings.append) == expected
    assert [warning in text for text in warnings] == [True] * bool(warning)


def test_the_builds_serve_the_cards_that_torch_says():
    for build in builds.CUDA_BUILDS:
        version = f"{build.name[2:-1]}.{build.name[-1]}"
        cards = torch.cuda.PYTORCH_RELEASES_CODE_CC[version]["x86_64"]
        assert min(cards) == 10 * build.oldest_card
        assert max(cards) <= 10 * build.newest_card


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("Failed to download `torch`\nNo space left on device (os error 28)", "disk is full"),
        ("There is not enough space on the disk. (os error 112)", "disk is full"),
        ('OSError: [WinError 126] Error loading "c10.dll"', "Visual C++"),
        ("OSError: [WinError 1114] A DLL initialization routine failed", "Visual C++"),
        ("failed to remove directory: Adgang nægtet. (os error 5)", "in use"),
        ("Failed to fetch\ninvalid peer\n  certificate: UnknownIssuer", "certificate"),
        ("Failed to fetch\ntunnel error: proxy authentication required", "proxy refused"),
        ("Failed to download\ndns error", "could not be reached"),
        ("Failed to download `scipy`\nHash mismatch for `scipy`", "checksum"),
        ("No solution found when resolving dependencies", "lacks a library"),
        ("No interpreter found for cpython-3.14", "version of Python"),
        ("ModuleNotFoundError: No module named 'cv2'", "requirements.txt"),
        ("DLL load failed: An Application Control policy has blocked this file", "policy"),
        ("DLL load failed: The filename or extension is too long", "too long"),
        ("Failed to download\nBroken pipe (os error 32)", "could not be reached"),
        ('File "a.py", line 407', "code 132"),
        ("Illegal instruction", "code 132"),
    ],
)
def test_a_failure_is_put_down_to_its_cause(output, cause):
    error = plugin("setup.causes").StepFailed("It failed", output.splitlines(), 132)
    said, _, quoted = str(error).partition("It ended with:\n")
    assert cause in said
    assert quoted == output
