"""A policy as one ONNX graph, from observations to the score's Q-values."""

import logging
import warnings

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from qfleet.agent.policy import Policy
from qfleet.core import Array, QfleetError

INPUT, OUTPUT = "observations", "q_values"
# Of the largest value's size, or of 1 if that is more.
MOST_ERROR = 1e-4
# The bits of a float's fraction that lie in its top two bytes, and its exponent's bias.
_FLOATS = {torch.float32: (7, 127), torch.float64: (4, 1023)}


def to_onnx(policy: Policy, observations: Array) -> bytes:
    """The graph is held to the policy on these observations, all at once and one alone."""
    graph = _graph(policy, torch.from_numpy(observations[[0, -1]]))
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    for batch in observations, observations[:1]:
        [found], expected = session.run([OUTPUT], {INPUT: batch}), policy.q_values(batch)
        error = np.abs(found - expected).max() if found.shape == expected.shape else np.inf
        if not error <= MOST_ERROR * max(1, np.abs(expected).max()):
            raise QfleetError(
                f"in ONNX the policy's values are off by {error:.2g}; none is written"
            )
    return graph


def _graph(policy: Policy, example: Tensor) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            shapes = [{0: torch.export.Dim("batch")}]
            traced = torch.export.export(policy, (example,), dynamic_shapes=shapes)
            traced = traced.run_decompositions({torch.ops.aten.view.dtype: _floats_of_bytes})
            program = torch.onnx.export(
                traced, input_names=[INPUT], output_names=[OUTPUT], verbose=False
            )
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise QfleetError(f"this network cannot be written as ONNX: {cause}") from error
    assert program
    program.rename_axes({str(program.model.graph.inputs[0].shape[0]): "batch"})
    # The exporter notes where each step came from, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    encoded: bytes = program.model_proto.SerializeToString()
    return encoded


def _floats_of_bytes(array: Tensor, dtype: torch.dtype) -> Tensor:
    """`array.view(dtype)` by IEEE 754's arithmetic, since the exporter has no such step."""
    if dtype not in _FLOATS:
        return array.clone()
    (top_bits, bias), size = _FLOATS[dtype], dtype.itemsize
    digits = torch.unflatten(array, -1, (-1, size)).double()
    top = digits[..., -1] % 128 * 256 + digits[..., -2]
    exponent = (top / 2**top_bits).floor()
    lower = sum(digits[..., place] * 256.0 ** (place + 2 - size) for place in range(size - 2))
    fraction = top / 2**top_bits - exponent + lower / 2**top_bits
    sign = 1 - 2 * (digits[..., -1] >= 128).double()
    powers = torch.full_like(exponent, 2).pow(exponent.clamp(min=1) - bias)
    floats: Tensor = sign * (fraction + (exponent > 0)) * powers
    return floats.to(dtype)
