"""What shows only in a process of its own: the cache, the settings, threads and exit."""

import os
from pathlib import Path

import pytest

two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two CPUs")


def test_a_recorded_run_is_warmed_and_then_never_compiles(python):
    calls = """
        import numpy as np, rowjit
        twice = rowjit.op(lambda x: 2 * x, name="twice")
        x = np.ones((3, {}), np.float32)
        assert np.allclose(twice(rowjit.softmax(x)).sum(), 6)
        print(rowjit.stats()["compiles"], rowjit.stats()["disk_hits"])
    """
    assert python(calls.format(100), ROWJIT_RECORD="run.manifest").stdout == "2 0\n"
    python("""
        import pathlib, rowjit
        manifest = pathlib.Path("run.manifest")
        lacking = rowjit.warm(manifest, dir="store", check=True).missing
        assert [kernel.descriptor.split()[0] for kernel in lacking].count("softmax") == 1, lacking
        warmed = rowjit.warm(manifest, dir=pathlib.Path("store"), any_cols=True)
        assert warmed.compiled > 2 and warmed.dir.endswith("store") and not warmed.missing
        assert rowjit.warm(text="softmax cols=9", dir="other", targets="avx512").compiled > 0
    """)
    cache_only = {"ROWJIT_JIT": "cache-only", "ROWJIT_CACHE_DIR": "store"}
    assert python(calls.format(777), **cache_only).stdout == "0 2\n"


HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def test_pages_are_mapped_ahead_only_for_a_result_that_is_written_whole(python):
    python(
        """
        import mmap, numpy as np, torch, rowjit

        def resident_bytes():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * mmap.PAGESIZE

        x = torch.randn(2051, 4099)
        wanted = rowjit.softmax(x, out=torch.empty_like(x))
        assert torch.equal(rowjit.softmax(x), wanted)
        assert np.array_equal(rowjit.softmax(x.numpy()), wanted.numpy())

        keys, rows = torch.arange(8192) % 4, torch.ones(8192, 4096)
        before = resident_bytes()
        sums = rowjit.dedup_sum(keys, rows).sums
        assert sums.shape == (4, 4096) and resident_bytes() - before < rows.nbytes // 2
        """,
        ROWJIT_NUM_THREADS="3",
    )


@pytest.mark.skipif(not HUGE_PAGES.exists(), reason="it takes transparent huge pages")
def test_large_results_ask_for_huge_pages_and_the_callers_memory_does_not(python):
    python(
        """
        import re, torch, rowjit, rowjit.torch as R

        def is_advised(tensor):
            middle = tensor.data_ptr() + tensor.nbytes // 2
            with open("/proc/self/smaps") as file:
                areas = re.findall(r"^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", file.read(), re.M | re.S)
            (flags,) = (flags for low, end, flags in areas if int(low, 16) <= middle < int(end, 16))
            return "hg" in flags.split()

        x = torch.ones(1024, 2048)
        assert not is_advised(rowjit.softmax(x, out=torch.empty_like(x))) and not is_advised(x)
        assert is_advised(rowjit.softmax(x))
        assert is_advised(R.softmax(x.bfloat16(), -1, dtype=torch.float32))
        x.requires_grad_()
        shape, double = (2048,), R.wrap(rowjit.op(lambda x: 2 * x, name="double"))
        results = R.softmax(x, -1), R.softmax(x.T, -1), R.layer_norm(x, shape), R.rms_norm(x, shape)
        for y in (*results, double(x)):
            assert is_advised(y) and is_advised(*torch.autograd.grad(y, x, torch.ones_like(y)))
        """,
        MALLOC_MMAP_THRESHOLD_="1048576",  # So that no tensor gets the memory of an earlier one.
    )


def test_stats_and_explain_follow_the_calls(python):
    python("""
        import sys, numpy as np, rowjit
        before = rowjit.explain("softmax cols=100")
        for _ in range(3):
            rowjit.softmax(np.ones((2, 100), np.float32))
        rowjit.softmax(np.ones((2, 100)))
        stats = rowjit.stats()
        assert stats.pop("bytes") > 0 and stats.pop("compile_seconds") > 0
        assert stats == dict(hits=2, misses=2, compiles=2, disk_hits=0, evictions=0, entries=2,
                             interpreted_calls=0), stats
        assert before != rowjit.explain("softmax cols=100")
        assert "torch" not in sys.modules
    """)


def test_a_bad_setting_is_an_error_of_the_call(python):
    script = "import numpy, rowjit; print('imported'); rowjit.softmax(numpy.ones(3))"
    result = python(script, status=1, ROWJIT_JIT="maybe")
    assert result.stdout == "imported\n"
    assert "rowjit.Error: ROWJIT_JIT" in result.stderr


def test_a_long_call_releases_the_gil(python):
    python("""
        import sys, threading, numpy as np, rowjit
        x, ran, go = np.ones((1000, 1000)), [], threading.Event()
        y = np.empty_like(x)
        sys.setswitchinterval(1000)
        threading.Thread(target=lambda: (go.wait(), ran.append(True))).start()
        go.set()
        for _ in range(1000):
            rowjit.softmax(x[:1, :8])
        assert not ran
        assert any(rowjit.softmax(x, out=y) is y and ran for _ in range(100))
    """)


def test_exit_while_daemon_threads_are_in_calls(python):
    for _ in range(3):
        python("""
            import threading, time, numpy as np, rowjit
            x = np.ones((300, 1000), np.float32)
            def work():
                while True:
                    rowjit.layer_norm(x)
            for _ in range(4):
                threading.Thread(target=work, daemon=True).start()
            time.sleep(0.05)
        """)


def test_ctrl_c_ends_a_warm_up(python):
    python("""
        import os, signal, rowjit
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        text = "".join(f"softmax cols={cols}\\n" for cols in range(1, 20001))
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            rowjit.warm(text=text, dir="store")
        except KeyboardInterrupt:
            assert len(os.listdir("store")) < 20000
        else:
            assert False
    """)


@two_cpus
def test_tensors_run_on_the_threads_of_pytorch(python):
    log = python(
        """
        import os, torch, rowjit
        torch.set_num_threads(2)
        x = torch.randn(1024, 1024).exp()
        threads = set(os.listdir("/proc/self/task"))
        if os.fork() == 0:
            os._exit(int(abs(rowjit.softmax(x).numpy().sum(1) - 1).max() > 1e-5))
        assert os.wait()[1] == 0
        y = rowjit.softmax(x)
        assert set(os.listdir("/proc/self/task")) <= threads
        middling = x[:100]
        for op in (rowjit.layer_norm, rowjit.argmax, lambda x: rowjit.top_k(x.ravel(), 9)[1]):
            assert (op(middling).numpy() == op(middling.numpy())).all()
        torch.set_num_threads(1)
        assert torch.equal(y, rowjit.softmax(x))
        rowjit.softmax(x.numpy())
        assert set(os.listdir("/proc/self/task")) - threads
        """,
        ROWJIT_VERBOSE="2",
        ROWJIT_SPECIALIZE="never",
    ).stderr
    calls = [line.split(", ")[-1] for line in log.splitlines() if "call 1024" in line]
    assert calls == ["2 threads", "2 threads", "1 thread", "2 threads"]
    assert log.count("rowjit: compiled softmax") == 2  # One in each process.
    middling = [line.split(", ")[-1] for line in log.splitlines() if "1024: layer_norm" in line]
    assert middling == ["2 threads", "1 thread"]


def test_a_gradient_that_an_earlier_release_recorded_is_derived_again(python):
    manifest = Path(__file__).with_name("version1_gradient.manifest")
    python(f"import rowjit; rowjit.warm({str(manifest)!r}, dir='store')")
    calls = """
        import numpy as np, rowjit
        x = np.full((4, 8), -100, np.float32)
        silu = rowjit.op(lambda x: x / (1 + rowjit.ir.exp(-x)), name="silu")
        print(abs(silu.grad()(x, dy=x)).max())
    """
    assert python(calls, ROWJIT_JIT="cache-only", ROWJIT_CACHE_DIR="store").stdout == "0.0\n"
