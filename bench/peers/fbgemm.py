"""The steps of steps.py, beside FBGEMM's fused tables. FBGEMM needs its own environment."""

import os
from typing import Any

import fbgemm_gpu
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables

import rowjit

from . import steps
from .contest import FULL, QUICK
from .serve import serve


def fused_table(problem: steps.Problem) -> steps.Trainer:
    optimizers = {
        "SGD": tables.OptimType.EXACT_SGD,
        "row-wise Adagrad": tables.OptimType.EXACT_ROWWISE_ADAGRAD,
    }
    place = tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU
    model = tables.SplitTableBatchedEmbeddingBagsCodegen(
        [(problem.entries, problem.width, *place)],
        optimizer=optimizers[problem.optimizer],
        learning_rate=steps.LR,
        eps=steps.EPS,
        pooling_mode=tables.PoolingMode.SUM,
        bounds_check_mode=tables.BoundsCheckMode.NONE,
    )
    [table] = model.split_embedding_weights()
    problem.fill(table)
    return steps.Trainer(table, lambda batch: steps.backward_from(model(*batch[:2]), batch))


def measure(request: dict[str, Any]) -> dict[str, Any]:
    return steps.hold(request, QUICK if request["quick"] else FULL, "FBGEMM", fused_table)


if __name__ == "__main__":
    torch.set_num_threads(1)
    # Without it, row-wise Adagrad sums its gradients in reference code, which is slower.
    os.environ.setdefault("FBGEMM_FORCE_AUTOVEC", "1")
    versions = f"fbgemm-gpu-cpu {fbgemm_gpu.__version__} and PyTorch {torch.__version__}"
    serve(f"rowjit {rowjit.__version__}, {versions}, on 1 thread", measure)
