"""Pretrained image networks from timm."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...errors import CallunaError
from .weights import explained_failure, weights_file

_FIXED_SIDE = 224

logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the layers that we leave out


def create(name: str, **options: Any) -> Any:
    """Build a timm network with untrained weights. No name makes this fetch anything."""
    try:
        known = timm.is_model(name) and ":" not in name and timm.get_pretrained_cfg(name)
    except RuntimeError:
        known = False
    if not known:
        raise CallunaError(
            f"timm has no pretrained network '{name}'. Give a name such as resnet50.a1_in1k."
        )
    if timm.get_pretrained_cfg(name).fixed_input_size:
        options["img_size"] = _FIXED_SIDE
    return timm.create_model(name, **options)


def pretrained(name: str, folder: Path | None, **options: Any) -> Any:
    """Build it with its weights, from `folder`, the hub's local cache, or else the hub."""
    file = weights_file(name, timm.get_pretrained_cfg(name).hf_hub_id, folder)
    with explained_failure(name, file):
        overlay = {"file": str(file), "custom_load": False} if file else None
        return create(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)


class Backbone(nn.Module):
    """Gives the feature maps of chosen stages for a photo with white at 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, stages: Sequence[int] | None = None) -> None:
        super().__init__()
        self.name = name
        self.options: dict[str, Any] = {"features_only": True}
        if stages is not None:
            self.options["out_indices"] = tuple(stages)
        try:
            self.body = create(name, **self.options)
        except (RuntimeError, TypeError) as error:
            raise CallunaError(
                f"timm cannot give the feature maps of '{name}' ({error}). Choose another backbone."
            ) from error
        published = timm.get_pretrained_cfg(name)
        self.fixed_size = bool(published.fixed_input_size)
        self.stages = [int(index) for index in self.body.feature_info.out_indices]
        self.widths: list[int] = self.body.feature_info.channels()
        self.strides: list[int] = self.body.feature_info.reduction()
        self.register_buffer("mean", torch.tensor(published.mean)[:, None, None])
        self.register_buffer("std", torch.tensor(published.std)[:, None, None])

    def load_pretrained(self, folder: Path | None) -> None:
        if folder:  # timm checks a file against the whole network, but not against part of one
            pretrained(self.name, folder)
        self.body.load_state_dict(pretrained(self.name, folder, **self.options).state_dict())

    def forward(self, photo: Tensor) -> list[Tensor]:
        if self.fixed_size:
            photo = functional.interpolate(photo, _FIXED_SIDE, mode="bilinear")
        photo = ((photo - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        maps: list[Tensor] = self.body(photo)
        if getattr(self.body, "output_fmt", "NCHW") == "NHWC":
            return [stage.permute(0, 3, 1, 2) for stage in maps]
        return maps

    @torch.no_grad()
    def measure_reach(self) -> int | None:
        """How far, in pixels, a feature sees; None if it sees everything, as attention does."""
        if self.fixed_size or 8 % max(self.strides):
            return None
        side = 256  # a patch of NaN in the middle marks every feature that sees it
        photo = torch.zeros(1, 3, side, side)
        photo[..., side // 2 : side // 2 + 8, side // 2 : side // 2 + 8] = torch.nan
        touched = self.eval()(photo)[-1].isnan().any(dim=1).any(dim=1)[0]
        if touched[0] or touched[-1] or not touched.any():
            return None
        cells = touched.nonzero().ravel() * self.strides[-1] - side // 2
        return int(cells.abs().max())
