"""ONNX Runtime's sessions of one node."""

from collections.abc import Sequence
from typing import Any

import onnxruntime
import torch
from onnx import helper

from .contest import Call

VERSION: str = onnxruntime.__version__


def session(op: str, inputs: Sequence[torch.Tensor], outputs: int, **attributes: Any) -> Any:
    """Its inputs are named in0, in1 and so on, and may have any shape."""
    described = [
        helper.make_tensor_value_info(
            f"in{i}", helper.np_dtype_to_tensor_dtype(x.numpy().dtype), None
        )
        for i, x in enumerate(inputs)
    ]
    results = [helper.make_empty_tensor_value_info(f"out{i}") for i in range(outputs)]
    node = helper.make_node(
        op, [x.name for x in described], [y.name for y in results], **attributes
    )
    graph = helper.make_graph([node], op, described, results)
    model = helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", 23)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Or they would spin through the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def bound(
    op: str, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor], **attributes: Any
) -> Call:
    """It reads and writes these very tensors."""
    made = session(op, inputs, len(outputs), **attributes)
    binding = made.io_binding()
    for prefix, bind, tensors in [
        ("in", binding.bind_input, inputs),
        ("out", binding.bind_output, outputs),
    ]:
        for i, x in enumerate(tensors):
            bind(f"{prefix}{i}", "cpu", 0, x.numpy().dtype, list(x.shape), x.data_ptr())

    def call() -> Sequence[torch.Tensor]:
        made.run_with_iobinding(binding)
        return outputs

    vars(call)["inputs"] = inputs
    return call
