"""What needs processes of its own: threads, forks, and two ranks."""

import re
import subprocess
import sys
from pathlib import Path

from manual import block
from torch_support import EXAMPLES, environment

import rowjit


def test_threads_forked_workers_and_the_log() -> None:
    script = Path(__file__).with_name("threads_and_forks.py")
    # A thread that spins would look busy.
    env = environment(OMP_WAIT_POLICY="passive", ROWJIT_VERBOSE="1", ROWJIT_CACHE_DIR="off")
    done = subprocess.run(
        [sys.executable, script], env=env, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert "rowjit: softmax: left to PyTorch: " in done.stderr


def run_ranks(example: str, size: int, folder: Path, **settings: str) -> list[str]:
    command = [
        sys.executable,
        str(EXAMPLES / example),
        "--rendezvous",
        f"file://{folder}/meet{size}",
    ]
    env = environment(
        WORLD_SIZE=str(size), GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", **settings
    )
    ranks = [
        subprocess.Popen(command, env={**env, "RANK": str(rank)}, stdout=subprocess.PIPE, text=True)
        for rank in range(size)
    ]
    try:
        outputs = [rank.communicate(timeout=300)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0] * size
    return outputs


def test_two_ranks_on_one_warmed_store_match_one_process(tmp_path: Path) -> None:
    manifest, store = tmp_path / "run.txt", tmp_path / "store"
    run_ranks("distributed.py", 1, tmp_path, ROWJIT_RECORD=str(manifest), ROWJIT_CACHE_DIR="off")
    rowjit.warm(manifest, dir=store, any_cols=True)
    settings = {"ROWJIT_JIT": "cache-only", "ROWJIT_CACHE_DIR": str(store)}
    for output in run_ranks("distributed.py", 2, tmp_path, **settings):
        assert "the weights match" in output
        assert "the loss and its gradient match" in output
        sent, lookups = re.findall(
            r"the table matches .* (\d+) rows sent in place of (\d+)", output
        )[0]
        assert int(sent) < int(lookups) / 2
        assert int(re.findall(r": 0 compiles, (\d+) kernels from the store", output)[0]) >= 10


def test_a_table_sharded_over_two_ranks_matches_one_process(tmp_path: Path) -> None:
    first, second = run_ranks("sharded_embedding.py", 2, tmp_path, ROWJIT_CACHE_DIR="off")
    assert "rank 1: its 5000 rows match one process" in second
    assert first == block("embedding_tables.md", "bytes exchanged")
