"""ONNX Runtime's sessions of one node."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import onnxruntime
import torch
from onnx import helper

from .contest import Call

VERSION: str = onnxruntime.__version__


def session(
    op: str, inputs: Sequence[torch.Tensor], outputs: Sequence[str], **attributes: Any
) -> Any:
    """Its inputs are named in0, in1 and so on, and may have any shape. An output may be ""."""
    described = [
        helper.make_tensor_value_info(
            f"in{i}", helper.np_dtype_to_tensor_dtype(x.numpy().dtype), None
        )
        for i, x in enumerate(inputs)
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    domain, _, op = op.rpartition(".")
    node = helper.make_node(op, [x.name for x in described], outputs, domain=domain, **attributes)
    graph = helper.make_graph([node], op, described, results)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, ir_version=11, opset_imports=opsets)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Or they would spin through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _names(outputs: Sequence[torch.Tensor | None]) -> list[str]:
    return ["" if y is None else f"out{i}" for i, y in enumerate(outputs)]


def allocating(
    op: str,
    inputs: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor | None],
    **attributes: Any,
) -> Call:
    """It makes results like these, which by default it takes from an arena of its own."""
    made = session(op, inputs, _names(outputs), **attributes)
    return partial(made.run, None, {f"in{i}": x.numpy() for i, x in enumerate(inputs)})


def bound(
    op: str,
    inputs: Sequence[torch.Tensor],
    outputs: Sequence[torch.Tensor | None],
    **attributes: Any,
) -> Call:
    """It reads and writes these very tensors."""
    made = session(op, inputs, _names(outputs), **attributes)
    binding = made.io_binding()
    for prefix, bind, tensors in [
        ("in", binding.bind_input, inputs),
        ("out", binding.bind_output, outputs),
    ]:
        for i, x in enumerate(tensors):
            if x is not None:
                bind(f"{prefix}{i}", "cpu", 0, x.numpy().dtype, list(x.shape), x.data_ptr())
    results = [y for y in outputs if y is not None]

    def call() -> Sequence[torch.Tensor]:
        made.run_with_iobinding(binding)
        return results

    vars(call)["inputs"] = inputs
    return call
