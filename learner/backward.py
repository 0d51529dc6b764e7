"""The backward pass on two cores.

The layers below wait only for the gradient of a layer's input. That of its weights is as much work,
and a second thread does it meanwhile.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

from ..agent.networks import QNetwork
from .dqn import Backward


def choose_backward(network: QNetwork, device: torch.device) -> Backward:
    # With more threads, each of PyTorch's operations is spread over them already.
    has_one_thread = device.type == "cpu" and torch.get_num_threads() == 1
    if has_one_thread and network.is_convolutional:
        return SharedBackward(network)
    return torch.autograd.backward


class SharedBackward:
    """Finds the same gradients as `torch.autograd.backward`."""

    def __init__(self, network: QNetwork) -> None:
        # Nothing is left to do beside the first layer's.
        _, *layers = (it for it in network.torso.children() if type(it) in (nn.Conv2d, nn.Linear))
        handed_over = {parameter for layer in layers for parameter in layer.parameters()}
        self._own_parameters = [it for it in network.parameters() if it not in handed_over]
        # Subnormals are flushed as on the update's thread, so either one gives the same result.
        self._helper = ThreadPoolExecutor(1, "gradients", torch.set_flush_denormal, (True,))
        self._jobs: list[tuple[Future[None], partial[None]]] = []
        self._is_running = False
        for layer in layers:
            layer.register_forward_hook(self._watch)

    def __call__(self, loss: Tensor) -> None:
        self._is_running = True
        torch.autograd.backward(loss, inputs=self._own_parameters)
        self._is_running = False
        while self._jobs:
            future, job = self._jobs.pop()
            if future.cancel():  # The other core is busy, and has not begun it.
                job()
            else:
                future.result()

    def _watch(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if output.requires_grad:
            hook = partial(self._hand_over, layer, inputs[0].detach())
            output.register_hook(hook)  # type: ignore[no-untyped-call]

    def _hand_over(self, layer: nn.Module, x: Tensor, gradient: Tensor) -> None:
        if self._is_running:  # Any other backward pass finds all the gradients itself.
            job = partial(_set_gradients, layer, x, gradient)
            self._jobs.append((self._helper.submit(job), job))


@torch.no_grad()
def _set_gradients(layer: nn.Module, x: Tensor, gradient: Tensor) -> None:
    if isinstance(layer, nn.Conv2d):
        weights = conv2d_weight(x, layer.weight.shape, gradient, layer.stride)  # type: ignore[no-untyped-call]
        biases = gradient.sum(dim=(0, 2, 3))
    else:
        weights, biases = gradient.T @ x, gradient.sum(dim=0)
    for parameter, found in zip(layer.parameters(), (weights, biases), strict=True):
        parameter.grad = found.float()
