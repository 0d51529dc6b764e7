"""Copies between the host and the learner's device, for which neither of them waits."""

from collections.abc import Mapping

import torch
from torch import Tensor

from qfleet.core import Array


def upload(array: Array, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class Download:
    """The tensors as they are once the work queued so far is done. Any thread can collect them."""

    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device) -> None:
        self._copies = {
            name: tensor.detach().to("cpu", non_blocking=True, copy=True)
            for name, tensor in tensors.items()
        }
        self._arrival = None
        if device.type == "cuda":
            self._arrival = torch.cuda.current_stream(device).record_event()

    def arrays(self) -> dict[str, Array]:
        if self._arrival:
            self._arrival.synchronize()
        return {name: copy.contiguous().numpy() for name, copy in self._copies.items()}
