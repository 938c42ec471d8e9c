"""A network's outputs as arrays, and the way back from a loss's slope at them to its parameters."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from multiagentrl.agents.deep.networks import Normaliser, Perceptron
from multiagentrl.common.terms import Array

WayBack = Callable[[Array], None]  # adds to the parameters' gradients


class Passes:
    """Through any module, on any device."""

    def __init__(self, network: nn.Module, normaliser: Normaliser, first_column: int) -> None:
        """The network is given each state from `first_column` on."""
        self._network, self._normaliser, self._first = network, normaliser, first_column

    def outputs(self, states: Array) -> Array:
        """For states that have not been scaled."""
        with torch.inference_mode():
            rows = self._normaliser(torch.from_numpy(states).to(self._normaliser.shift.device))
            return np.asarray(self._network(rows[:, self._first :]).cpu())

    def there(self, scaled: Tensor) -> Array:
        with torch.no_grad():
            return self.there_and_back(scaled)[0]

    def there_and_back(self, scaled: Tensor) -> tuple[Array, WayBack]:
        outputs = self._network(scaled[:, self._first :])

        def back(slopes: Array) -> None:
            if outputs.requires_grad:  # else the whole network is frozen
                (outputs * torch.from_numpy(slopes).to(outputs.device)).sum().backward()

        return outputs.numpy(force=True), back


class _ArrayPasses(Passes):
    """Through the built-in network's own memory. PyTorch's calls cost more than small layers do."""

    def __init__(self, network: Perceptron, normaliser: Normaliser, first_column: int) -> None:
        super().__init__(network, normaliser, first_column)
        pairs = [tuple(layer.parameters()) for layer in network.layers]
        self._layers = [[own.numpy(force=True) for own in pair] for pair in pairs]
        self._gradients = [[np.asarray(own.grad) for own in pair] for pair in pairs]
        self._shift, self._scale = (
            own.numpy()[first_column:] for own in (normaliser.shift, normaliser.scale)
        )
        self._limit, self._is_tanh = normaliser.limit, network.activation == "tanh"

    def outputs(self, states: Array) -> Array:
        rows = (states[:, self._first :] - self._shift) * self._scale
        return self._run(np.minimum(np.maximum(rows, -self._limit), self._limit))[-1]

    def there(self, scaled: Tensor) -> Array:
        return self.there_and_back(scaled)[0]

    def there_and_back(self, scaled: Tensor) -> tuple[Array, WayBack]:
        *inputs, outputs = self._run(scaled.numpy()[:, self._first :])
        return outputs, partial(self._back, inputs)

    def _run(self, rows: Array) -> list[Array]:
        """Each layer's inputs, and last the outputs."""
        seen = [rows]
        for depth, (weight, bias) in enumerate(self._layers):
            if depth:
                np.tanh(rows, out=rows) if self._is_tanh else np.maximum(rows, 0, out=rows)
            rows = rows.dot(weight.T)
            rows += bias
            seen.append(rows)
        return seen

    def _back(self, inputs: list[Array], slopes: Array) -> None:
        ones = np.ones(len(slopes), np.float32)  # a product with them is quicker than a sum
        for depth in reversed(range(len(inputs))):
            rows, (weight_gradient, bias_gradient) = inputs[depth], self._gradients[depth]
            weight_gradient += slopes.T.dot(rows)
            bias_gradient += ones.dot(slopes)
            if depth:
                slopes = slopes.dot(self._layers[depth][0])
                # The rows are not needed again, so they make room for the activation's slope.
                slopes *= np.subtract(1, np.square(rows, out=rows), out=rows) if self._is_tanh else rows > 0


def passes_of(network: nn.Module, normaliser: Normaliser, first_column: int = 0) -> Passes:
    """Call it once the optimiser has given the parameters their memory."""
    if type(network) is Perceptron and all(own.is_cpu and own.requires_grad for own in network.parameters()):
        return _ArrayPasses(network, normaliser, first_column)
    return Passes(network, normaliser, first_column)
