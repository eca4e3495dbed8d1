"""What each paper ran, and the overall accuracy in percent that it reports."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Protocol:
    """How a paper chose its training data. With neither field, the set's own mask decides."""

    share: float | None = None
    counts: tuple[int, ...] | None = None
    learning_rate: float | None = None  # where the paper's differs from its recipe's

    def __str__(self) -> str:
        if self.share:
            return f"{self.share:.0%} of each class at random"
        return f"{sum(self.counts)} pixels at random" if self.counts else "the set's fixed masks"


@dataclass(frozen=True)
class Row:
    table: str
    dataset: str
    name: str
    published: float | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for Train
    baseline: str | None = None  # "forest", "svm" or a frozen network's name, instead of ours
    sources: tuple[str, ...] = ("cube", "lidar")


PROTOCOLS = {
    "plantgraphnet": {"vust": Protocol(0.6)},
    "cemanet": {
        "muufl": Protocol(0.02, None, 5e-4),
        "trento": Protocol(0.01),
        "augsburg": Protocol(0.02, None, 5e-4),
    },
    "plantvit": {"trento": Protocol(counts=(129, 125, 105, 154, 184, 122)), "houston": Protocol()},
}
LEFT_OUT = {"plantgraphnet": "YOLOv8 is left out for its licence."}

_FROZEN = {
    "AlexNet": "torchvision:alexnet",
    "GoogLeNet": "torchvision:googlenet",
    "VGG16": "vgg16.tv_in1k",
    "VGG19": "vgg19.tv_in1k",
    "ResNet-50": "resnet50.a1_in1k",
    "ResNet-101": "resnet101.a1_in1k",
    "MobileNetV2": "mobilenetv2_100.ra_in1k",
}
# Forest, SVM, CEMA-Net on HSI alone, on LiDAR alone, and on both.
_CEMANET = {
    "muufl": (87.59, 88.85, 86.53, 69.26, 90.88),
    "trento": (97.64, 97.87, 94.53, 73.25, 99.41),
    "augsburg": (94.21, 93.98, 92.86, 65.82, 95.91),
}
_WITHOUT_ON_MUUFL = {"mfr": 89.67, "sae": 90.27, "eae": 90.41, "sfcf": 90.10}


def plantgraphnet_rows(devices: int) -> list[Row]:
    return [
        *(
            Row(
                "baselines",
                "vust",
                f"{name}, frozen",
                97.86 if name == "ResNet-50" else None,
                baseline=model,
            )
            for name, model in _FROZEN.items()
        ),
        Row("baselines", "vust", "PlantGraphNet", 98.97),
        Row("branches", "vust", "Graph only", options={"without": ("image",)}),
        Row("branches", "vust", "Image only", options={"without": ("graph",)}),
        Row("branches", "vust", "Hybrid", 98.97),
        Row("graphs", "vust", "keypoints", 98.97),
        *(
            Row("graphs", "vust", kind, options={"graph": kind})
            for kind in ("regions", "boundaries", "grid")
        ),
        *(
            Row("scaling", "vust", f"{count} device(s)", options={"devices": count})
            for count in range(1, devices + 1)
        ),
    ]


def cemanet_rows(devices: int) -> list[Row]:
    rows = []
    for dataset, (forest, svm, cube, lidar, both) in _CEMANET.items():
        rows += [
            Row(
                "baselines",
                dataset,
                "Random forest, HSI",
                forest,
                baseline="forest",
                sources=("cube",),
            ),
            Row("baselines", dataset, "SVM, HSI", svm, baseline="svm", sources=("cube",)),
            Row("baselines", dataset, "CEMA-Net", both),
            Row("modalities", dataset, "HSI", cube, sources=("cube",)),
            Row("modalities", dataset, "LiDAR", lidar, sources=("lidar",)),
            Row("modalities", dataset, "HSI and LiDAR", both),
        ]
        for part, published in _WITHOUT_ON_MUUFL.items():
            rows.append(
                Row(
                    "modules",
                    dataset,
                    f"Without {part.upper()}",
                    published if dataset == "muufl" else None,
                    {"without": (part,)},
                )
            )
        rows.append(Row("modules", dataset, "Whole", both))
    return rows


def plantvit_rows(devices: int) -> list[Row]:
    return [
        Row("benchmarks", "trento", "PlantViT", 99.00),
        Row("benchmarks", "houston", "PlantViT", 97.41),
    ]


ROWS = {"plantgraphnet": plantgraphnet_rows, "cemanet": cemanet_rows, "plantvit": plantvit_rows}
