"""Find pretrained weights, and download them once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants
from safetensors.torch import load_file
from torch import Tensor

from ...errors import CallunaError
from ...runtime import progress

_FILE = "model.safetensors"
_LONGEST_WAIT_SECONDS = 3600

# The commits of the default networks, so that a change on the hub changes nobody's maps.
_MOBILENET = "96f46a1c52932f27492dff66c72378eb99b443a7"  # pragma: allowlist secret
_RESNET = "767268603ca0cb0bfe326fa87277f19c419566ef"  # pragma: allowlist secret
REVISIONS = {"timm/mobilenetv3_large_100.ra_in1k": _MOBILENET, "timm/resnet50.a1_in1k": _RESNET}


def weights_file(name: str, repository: str | None, folder: Path | None) -> Path | None:
    """The file in `folder` if one is given, and otherwise the one in the hub's local cache.

    None leaves it to timm to download a network that the user chose.
    """
    if folder is not None:
        return _file_in(folder, name)
    revision = REVISIONS.get(repository or "")
    found = repository and huggingface_hub.try_to_load_from_cache(
        repository, _FILE, revision=revision
    )
    if isinstance(found, str):
        return Path(found)
    progress.say(f"Downloading the pretrained weights of {name}. This happens once.")
    # Some machines set a timeout of years to mean none, which sockets refuse.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_SECONDS)
    if not (repository and revision):
        return None
    with explained_failure(name, None):
        return Path(huggingface_hub.hf_hub_download(repository, _FILE, revision=revision))


def _file_in(folder: Path, name: str) -> Path:
    places = [f"{name}.safetensors", f"{name}/{_FILE}", _FILE]
    for place in places:
        if (folder / place).is_file():
            return folder / place
    raise CallunaError(
        f"{folder} has no pretrained weights for {name}. Save them there as {places[0]}."
    )


@contextmanager
def explained_failure(name: str, file: Path | None) -> Iterator[None]:
    try:
        yield
    except CallunaError:
        raise
    except Exception as error:  # the hub client and the loaders share no base class
        cause = str(error).strip().splitlines()[0][:200] if str(error).strip() else repr(error)
        raise CallunaError(
            f"Cannot get the pretrained weights of {name} from {file or 'huggingface.co'} "
            f"({cause}). Check the network and proxy, or save that model's model.safetensors in "
            "a folder and give it as --weights."
        ) from error


@contextmanager
def pretrained_weights(name: str, folder: Path | None) -> Iterator[dict[str, Tensor]]:
    """The tensors of a network in `REVISIONS`. Weights that do not fit get a clear message."""
    file = weights_file(name, f"timm/{name}", folder)
    with explained_failure(name, file):
        yield load_file(str(file))
