"""What must hold for every network."""

import numpy as np
import pytest
import torch
from networks import CLASSES, GRADIENT_NETWORKS, batch_of, made_up_patch, untrained
from safetensors.torch import save_file

from engine.errors import CallunaError
from engine.geo.sensor import Sensor
from engine.graphs import BUILDERS
from engine.models.layers import backbone
from engine.models.registry import choose_network, trainer_class
from engine.models.trainer import JobSummary
from engine.runtime.distributed import DistributedContext
from engine.training.loop import TrainingLoop, synchronise_batch_norm

SMALL = {"backbone": "resnet18.a1_in1k"}
VARIANTS = [
    *((name, {}) for name in GRADIENT_NETWORKS),
    ("plantgraphnet", {"paper": True, "window": 48, **SMALL}),
    ("plantgraphnet", {"paper": True, "window": 48, "without": ("image",)}),
    *(("plantgraphnet", {"without": (part,), **SMALL}) for part in ("graph", "image")),
    *(("plantgraphnet", {"graph": kind, **SMALL}) for kind in BUILDERS),
    *(
        ("plantgraphnet", {"backbone": name})
        for name in ("mobilenetv3_large_100", "convnext_atto", "vit_tiny_patch16_224")
    ),
    *(("cemanet", {"without": (part,)}) for part in ("mfr", "sae", "eae", "sfcf")),
    *(
        (name, {"paper": paper, "bands": bands, "lidar": lidar})
        for name in ("cemanet", "plantvit")
        for paper in (False, True)
        for bands, lidar in [(3, 0), (500, 3), (0, 2)]
    ),
]


@pytest.mark.parametrize(("name", "choices"), VARIANTS, ids=str)
def test_every_parameter_learns_and_a_tile_can_be_scored(name, choices):
    trainer, examples = untrained(name, count=6, **choices)
    predictor, network = trainer.predictor, trainer.predictor.network.train()
    cpu = DistributedContext(torch.device("cpu"))
    loop = TrainingLoop(trainer, trainer.recipe(1000), examples, cpu, 0)
    augmented = [
        trainer.augment(example, examples, np.random.default_rng(at))
        for at, example in enumerate(examples)
    ]
    # A layer that starts at zero passes gradients on only after its own first step.
    for _ in range(2):
        loop.step(*batch_of(augmented), 0.1)
    assert not any(p.requires_grad for p in predictor.preprocessor.parameters())
    idle = [
        key
        for key, p in network.named_parameters()
        if p.requires_grad and (p.grad is None or not p.grad.any())
    ]
    # Only a bias that batch norm or softmax cancels may have a gradient of exactly zero.
    assert [
        key for key in idle if network.get_parameter(key).grad is None or "bias" not in key
    ] == []
    layout = predictor.eval().layout
    patch = made_up_patch(
        predictor.sensor, 2 * (layout.step + layout.halo), 0, np.random.default_rng(1)
    )
    with torch.no_grad():
        logits = predictor.predict_tile(predictor.band_reducer()(patch)).logits
    assert logits.shape == (1, CLASSES, *(2 * layout.step // layout.cell,) * 2)
    assert logits.isfinite().all()


@pytest.mark.parametrize("name", ["cemanet", "plantvit"])
def test_the_published_networks_share_only_their_projection(name):
    predictor = untrained(name, paper=True)[0].predictor
    patch = made_up_patch(
        predictor.sensor, 4 + 2 * predictor.layout.halo, 1, np.random.default_rng(1)
    )
    with torch.no_grad():
        torch.testing.assert_close(
            predictor.predict_tile(predictor.band_reducer()(patch)),
            predictor.predict_tile_by_window(patch),
            atol=1e-4,
            rtol=1e-4,
        )


def test_published_plantgraphnet_has_the_authors_size():
    trainer = trainer_class("plantgraphnet-paper")(JobSummary(Sensor(3), 150, paper=True), 10)
    network = trainer.predictor.network
    assert sum(p.numel() for p in network.parameters() if p.requires_grad) / 1e6 == pytest.approx(
        24.6, abs=0.05
    )


@pytest.mark.parametrize(
    ("sensor", "published"),
    [
        (Sensor(3, pixel_size=(0.012, 0.012)), "plantgraphnet-paper"),
        (Sensor(5, 1, pixel_size=(0.1, 0.1)), "plantgraphnet-paper"),
        (Sensor(4, pixel_size=(10, 10)), "cemanet"),
        (Sensor(240, pixel_size=(0.04, 0.04)), "cemanet"),
        (Sensor(0, 1), "cemanet"),
    ],
)
def test_auto_is_the_fast_model_or_the_papers_for_that_input(sensor, published):
    assert choose_network("auto", JobSummary(sensor, 100)) == "fast"
    assert choose_network("auto", JobSummary(sensor, 100, paper=True)) == published


def test_weights_come_from_a_folder_and_are_never_silently_random(tmp_path):

    name = SMALL["backbone"]
    with pytest.raises(CallunaError, match="has no pretrained weights"):
        backbone.pretrained(name, tmp_path)
    save_file({"other": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(CallunaError, match="Cannot get the pretrained weights"):
        backbone.Backbone(name, [0]).load_pretrained(tmp_path)
    saved = backbone.create(name).state_dict()
    save_file(saved, tmp_path / f"{name}.safetensors")
    loaded = backbone.Backbone(name, [0])
    loaded.load_pretrained(tmp_path)
    assert torch.equal(loaded.body.conv1.weight, saved["conv1.weight"])


@torch.no_grad()
def test_batch_norm_that_is_shared_between_gpus_keeps_its_activation():
    choices = {"paper": True, "window": 48, "backbone": "mobilenetv3_large_100"}
    trainer, _ = untrained("plantgraphnet", count=3, **choices)
    backbone, photos = trainer.predictor.network.backbone, torch.rand(2, 3, 48, 48)
    before = backbone(photos)
    synchronise_batch_norm(trainer.predictor.network)
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in backbone.modules())
    torch.testing.assert_close(backbone(photos), before, atol=0, rtol=1e-4)
