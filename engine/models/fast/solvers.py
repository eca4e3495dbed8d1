"""Fit small classifiers to rows of features, in a fraction of a second.

Each takes values [count, width], their classes, and weights that sum to 1. The constants were
chosen on seeds 0 to 2 of the densely labelled sites.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn import functional

from ..layers.discriminant import STD_FLOOR
from ..layers.scaling import Standardise

_REGRESSION_PENALTY, _REGRESSION_STEPS = 0.03, 25
_PERCEPTRON_PENALTY, _PERCEPTRON_STEPS = 0.01, 30
_INPUT_NOISE = 0.6  # in standard deviations of the perceptron's whitened inputs
_VARIANCE_FLOOR = 0.3  # of a standardised feature: whitening blows up no flatter direction


def fit_regression(values: Tensor, classes: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """A logistic regression's weight and bias, with a ridge penalty on standardised features."""
    # Whitening changes only how fast it converges, as the penalty is changed to match.
    mean, whitening, gains = _whitening(values)
    centred = values - mean
    targets = functional.one_hot(classes).T * weights

    def loss_and_gradients(weight: Tensor, bias: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        # Written out, as this is most of the live map's wait, and autograd would double it.
        logits = torch.addmm(bias[:, None], weight @ whitening.T, centred.T)
        errors = logits.softmax(dim=0) * weights - targets
        decay = _REGRESSION_PENALTY * weight * gains.square()
        loss = _cross_entropy(logits, classes, weights) + (decay * weight).sum() / 2
        return loss, [errors @ centred @ whitening + decay, errors.sum(dim=1)]

    start = _zero_layer(values.shape[1], int(classes.max()) + 1)
    weight, bias = _minimise(loss_and_gradients, start, _REGRESSION_STEPS)
    return _before_whitening(weight, bias, mean, whitening)


def fit_perceptron(
    hidden: nn.Linear,
    output: nn.Linear,
    values: Tensor,
    classes: Tensor,
    weights: Tensor,
    rng: np.random.Generator,
) -> None:
    """One hidden layer. It can learn a class with several looks, such as sunlit and shaded."""

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(rng.standard_normal(shape, np.float32))

    mean, whitening, _ = _whitening(values)
    inputs = (values - mean) @ whitening + _INPUT_NOISE * normal(*values.shape)

    @torch.enable_grad()
    def loss_and_gradients(*layers: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        first, first_bias, second, second_bias = (part.requires_grad_() for part in layers)
        units = torch.addmm(first_bias[:, None], first, inputs.T).relu()
        logits = torch.addmm(second_bias[:, None], second, units)
        penalty = _PERCEPTRON_PENALTY / 2 * (first.square().sum() + second.square().sum())
        loss = _cross_entropy(logits, classes, weights) + penalty
        return loss, torch.autograd.grad(loss, layers)

    first = normal(*hidden.weight.shape) / hidden.in_features**0.5
    start = [first, torch.zeros(hidden.out_features), *_zero_layer(len(first), len(output.bias))]
    first, first_bias, second, second_bias = _minimise(loss_and_gradients, start, _PERCEPTRON_STEPS)
    first, first_bias = _before_whitening(first, first_bias, mean, whitening)
    hidden.load_state_dict({"weight": first, "bias": first_bias})
    output.load_state_dict({"weight": second, "bias": second_bias})


def _cross_entropy(logits: Tensor, classes: Tensor, weights: Tensor) -> Tensor:
    """Of logits [classes, count]. In that order a CPU's softmax is several times faster."""
    return -logits.log_softmax(dim=0).gather(0, classes[None])[0] @ weights


def _zero_layer(inputs: int, outputs: int) -> list[Tensor]:
    return [torch.zeros(outputs, inputs), torch.zeros(outputs)]


def _whitening(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the matrix, and how much it stretches each axis of the standardised values."""
    scale = Standardise(values.shape[1])
    scale.fit(values.numpy(), floor=STD_FLOOR)
    standard = scale(values)
    variances, axes = torch.linalg.eigh((standard.T @ standard / len(values)).double())
    gains = (variances.clamp(min=0) + _VARIANCE_FLOOR).rsqrt().float()
    return scale.mean, scale.gain[:, None] * axes.float() * gains, gains


def _before_whitening(
    weight: Tensor, bias: Tensor, mean: Tensor, whitening: Tensor
) -> tuple[Tensor, Tensor]:
    """The layer that gives on raw values what this one gives on whitened ones."""
    weight = weight @ whitening.T
    return weight, bias - weight @ mean


def _minimise(
    loss_and_gradients: Callable[..., tuple[Tensor, Sequence[Tensor]]],
    start: Sequence[Tensor],
    steps: int,
) -> list[Tensor]:
    """By SciPy's L-BFGS, as torch's optimisers take longer to import than this takes to run."""

    def unpacked(flat: Tensor) -> list[Tensor]:
        parts = flat.split([tensor.numel() for tensor in start])
        return [part.view_as(tensor) for part, tensor in zip(parts, start, strict=True)]

    def packed(parts: Sequence[Tensor]) -> np.ndarray:
        return torch.cat([part.flatten() for part in parts]).double().numpy()

    def value_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradients = loss_and_gradients(*unpacked(torch.from_numpy(point).float()))
        return loss.item(), packed(gradients)

    best = minimize(
        value_and_gradient, packed(start), jac=True, method="L-BFGS-B", options={"maxiter": steps}
    )
    return unpacked(torch.from_numpy(best.x).float())
