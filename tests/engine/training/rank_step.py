"""Run by torchrun: compare each network's update on two ranks with that on one process."""

import json
from dataclasses import replace

import numpy as np
import torch
from networks import GRADIENT_NETWORKS, untrained, without_dropout
from torch import nn

from engine.graphs import Graph
from engine.runtime.distributed import DistributedContext, distributed_context
from engine.training import loop

NO_NODES = Graph(
    np.empty((0, 128), np.uint8),
    np.empty((0, 2)),
    np.empty((2, 0), np.int32),
    np.empty(0, np.float32),
)


def update(trainer, examples, context):
    """With plain gradient descent, as Adam would hide a wrong scale."""
    trainer = without_dropout(trainer)
    network = trainer.predictor.network
    before = nn.utils.parameters_to_vector(network.parameters()).detach()
    recipe = replace(
        trainer.recipe(1000), epochs=1, batch_size=len(examples), learning_rate=1.0, plain_adam=True
    )
    fit = loop.TrainingLoop(trainer, recipe, examples, context, 0)
    fit.optimiser = torch.optim.SGD(fit.optimiser.param_groups[0]["params"], torch.tensor(1.0))
    fit.run("", "")
    return nn.utils.parameters_to_vector(network.parameters()).detach() - before


with distributed_context("cpu") as context:
    errors = {}
    cases = {name: (name, {}) for name in GRADIENT_NETWORKS}
    cases |= {f"{name} as published": (name, {"paper": True}) for name in ("cemanet", "plantvit")}
    cases["plantgraphnet as published"] = (
        "plantgraphnet",
        {"paper": True, "window": 48, "backbone": "resnet18"},
    )
    cases["a rank without keypoints"] = "plantgraphnet", {"without": ("image",)}
    for case, (name, choices) in cases.items():
        # Four examples for one rank, and three for the other.
        trainer, examples = untrained(name, count=7, **choices)
        if case == "a rank without keypoints":
            examples[1:] = [
                example._replace(inputs={"graph": NO_NODES}) for example in examples[1:]
            ]
        together, alone = (
            update(trainer, examples, context),
            update(trainer, examples, DistributedContext(context.device)),
        )
        errors[case] = float((together - alone).norm() / alone.norm())
    if context.is_main:
        print(json.dumps(errors))
