"""Find pretrained weights. timm takes seconds to import, so it is asked only to download."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from safetensors.torch import load_file
from torch import Tensor

from ...errors import CallunaError
from ...runtime import progress


def weights_file(name: str, repository: str | None, folder: Path | None) -> Path | None:
    """The file in `folder` if one is given, and otherwise the one in the hub's local cache."""
    if folder is None:
        found = repository and huggingface_hub.try_to_load_from_cache(
            repository, "model.safetensors"
        )
        if isinstance(found, str):
            return Path(found)
        progress.say(f"Downloading the pretrained weights of {name}. This happens once.")
        return None
    places = [f"{name}.safetensors", f"{name}/model.safetensors", "model.safetensors"]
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
    """The tensors of one of timm's own networks. Weights that do not fit get a clear message."""
    file = weights_file(name, f"timm/{name}", folder)
    with explained_failure(name, file):
        if file:
            yield load_file(file)
        else:
            import timm

            yield timm.create_model(name, pretrained=True).state_dict()
