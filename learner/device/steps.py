"""Two ways to run the same update. `stage` is called on the prefetch thread, and `run` on ours."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from qfleet.core import QfleetError
from qfleet.core.parts import LOSSES
from qfleet.learner.dqn import DQN, Readings

from .batches import RawBatch

_UPDATES_BEFORE_CAPTURE = 3

logger = logging.getLogger(__name__)


class CaptureFailed(QfleetError):  # noqa: N818
    """PyTorch's allocator may now believe that a capture is under way, so the process must end."""

    def __init__(self, cause: Exception) -> None:
        self.cause = str(cause).strip().partition("\n")[0]
        super().__init__(
            f"the update could not be captured as a CUDA graph ({self.cause}); give "
            "--no-learner.compile. A run without --sync goes on without a graph by itself"
        )


def make_step(dqn: DQN, may_capture: bool = True) -> "EagerStep":
    settings = dqn.settings.learner
    torch.backends.cudnn.benchmark = settings.compile
    # A user's loss may keep state in Python, which a graph would freeze without a word.
    if dqn.device.type != "cuda" or not settings.compile or settings.loss not in LOSSES:
        return EagerStep(dqn)
    # SOAP does other work on some updates than on the rest, which one graph cannot hold, and
    # SGD is for tables, which gain little from one.
    is_capturable = may_capture and settings.optimizer in ("adam", "rmsprop")
    return CapturedStep(dqn) if is_capturable else CompiledStep(dqn)


class EagerStep:
    """The target network runs on the prefetch thread, which on a CPU keeps a second core busy."""

    method = "eager"

    def __init__(self, dqn: DQN) -> None:
        self._dqn = dqn

    def stage(self, batch: RawBatch) -> Any:
        return self._dqn.prepare(batch)

    def run(self, staged: Any) -> Readings:
        return self._dqn.descend(*self._dqn.loss(staged))


class CompiledStep(EagerStep):
    def __init__(self, dqn: DQN, backend: str | Callable[..., Any] = "inductor") -> None:
        self._dqn, self._backend, self.method = dqn, backend, "compiled"
        self._chosen_loss: Callable[[RawBatch], tuple[Tensor, Readings]] | None = None

    def stage(self, batch: RawBatch) -> RawBatch:
        return batch

    def run(self, staged: RawBatch) -> Readings:
        self._chosen_loss = self._chosen_loss or self._compile(staged)
        return self._dqn.descend(*self._chosen_loss(staged))

    def _loss(self, batch: RawBatch) -> tuple[Tensor, Readings]:
        return self._dqn.loss(self._dqn.prepare(batch))

    def _compile(self, batch: RawBatch) -> Callable[[RawBatch], tuple[Tensor, Readings]]:
        try:
            loss = torch.compile(self._loss, fullgraph=True, dynamic=False, backend=self._backend)
            torch.autograd.backward(loss(batch)[0])  # Each pass compiles when it first runs.
        except Exception as error:
            logger.warning("The update did not compile, so it runs more slowly: %s", error)
            self.method = "not compiled"
            return self._loss
        return loss


class CapturedStep(CompiledStep):
    """Records a step's kernels as a CUDA graph, which one call from Python then replays."""

    def __init__(self, dqn: DQN) -> None:
        super().__init__(dqn)
        self._stream = torch.cuda.Stream(dqn.device)  # type: ignore[no-untyped-call]
        self._updates = 0
        self._captured: tuple[torch.cuda.CUDAGraph, RawBatch, Readings] | None = None

    def run(self, staged: RawBatch) -> Readings:
        self._updates += 1
        if self._updates <= _UPDATES_BEFORE_CAPTURE:
            return self._warm_up(staged)
        graph, inputs, readings = self._captured = self._captured or self._capture(staged)
        for fixed, new in zip(inputs, staged, strict=True):
            fixed.copy_(new)
        graph.replay()
        return readings

    def _warm_up(self, batch: RawBatch) -> Readings:
        """Libraries set themselves up for each stream, and cannot while it is being captured."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            readings = super().run(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return readings

    def _capture(self, batch: RawBatch) -> tuple[torch.cuda.CUDAGraph, RawBatch, Readings]:
        inputs = RawBatch(*(tensor.clone() for tensor in batch))
        try:
            graph = torch.cuda.CUDAGraph()
            # The outer context gives us our stream back even if the capture ends badly.
            with (
                torch.cuda.stream(self._stream),
                torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"),
            ):
                readings = super().run(inputs)
        except Exception as error:
            raise CaptureFailed(error) from error
        self.method += " and captured"
        return graph, inputs, readings
