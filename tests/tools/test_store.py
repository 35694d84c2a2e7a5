"""A store that is damaged, shared or out of room, and `rowjit cache`."""

import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from formulas import assert_close, softmax

RUN = ["run", "softmax", "x=x.npy", "y=y.npy"]
ONLY = {"ROWJIT_JIT": "cache-only"}


@pytest.fixture
def warm(rowjit, jit, x, monkeypatch):
    """The command that warms the one kernel of softmax on x."""
    monkeypatch.setenv("ROWJIT_CACHE_DIR", "store")
    Path("m.txt").write_text("softmax cols=36..37\n")
    return ["warm", "m.txt", f"--target={jit}"]


def entries():
    return sorted(Path("store").glob("*.rjk"))


def run(rowjit, x, *words, **options):
    """Gives the lines of standard error."""
    assert_close(rowjit.run("softmax", ["y"], "x=x.npy", *words, **options)["y"], softmax(x))
    return rowjit.log


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def flip(path):
    data = bytearray(path.read_bytes())
    data[-20] ^= 4
    path.write_bytes(data)


def swap(path, rowjit):
    rowjit("warm", "-", "--dir=other", "--target=avx2", feed=b"log_softmax cols=36..37")
    shutil.move(next(Path("other").iterdir()), path)


DAMAGE = {
    "checksum": lambda path, _: flip(path),
    "damaged": lambda path, _: os.truncate(path, 700),
    "not a kernel": lambda path, _: os.truncate(path, 0),
    "another kernel": swap,
    "a later release": lambda path, _: path.write_bytes(b"rowjit-kernel 2\n"),
    "regular file": lambda path, _: (path.unlink(), os.mkfifo(path, 0o644)),
    "chmod go-w": lambda path, _: path.chmod(0o666),
}


@pytest.mark.parametrize("hint", DAMAGE)
def test_bad_entry_is_a_miss_that_warming_mends(rowjit, warm, x, hint):
    rowjit(*warm)
    [entry] = entries()
    DAMAGE[hint](entry, rowjit)
    [warning] = run(rowjit, x)
    assert hint in warning
    assert hint in rowjit(*RUN, env=ONLY, status=1).stderr
    if hint != "a later release":
        assert hint in rowjit.text("cache", "verify", status=1)
    assert hint in rowjit.text(*warm, "--check", status=1)
    assert "1 kernel compiled" in rowjit.text(*warm)
    assert not run(rowjit, x, env=ONLY)
    rowjit("cache", "verify")


def test_missing_store_is_not_made_by_a_call(rowjit, warm, x):
    assert not run(rowjit, x)
    assert "store does not exist" in rowjit.fails(*RUN, env=ONLY)
    assert not Path("store").exists()
    Path("store").write_text("a file")
    assert "Not a directory" in run(rowjit, x)[0]
    assert "Not a directory" in rowjit.fails(*warm)


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o775, "owner"])
def test_store_that_others_can_write_is_refused(rowjit, warm, x, mode):
    rowjit(*warm, umask=0)
    assert not run(rowjit, x, env=ONLY)
    if mode != "owner":
        Path("store").chmod(mode)
    elif os.geteuid() == 0:
        os.chown("store", 12345, -1)
    else:
        pytest.skip("only root can give a folder away")
    hint = "belongs to user 12345" if mode == "owner" else "other users can write"
    [warning] = run(rowjit, x)
    assert hint in warning
    for words, env in [(RUN, ONLY), (warm, {}), (["cache", "verify"], {})]:
        assert hint in rowjit.fails(*words, env=env)


def test_read_only_store(rowjit, warm, x, unprivileged):
    rowjit(*warm)
    Path("store").chmod(0o555)
    assert not run(rowjit, x, env=ONLY, prefix=unprivileged)
    rowjit(*warm, prefix=unprivileged)
    assert "Permission denied" in rowjit.fails(*warm, "--any-cols", prefix=unprivileged)


def test_full_disk_leaves_nothing_behind(rowjit, warm):
    result = rowjit(*warm, preexec_fn=limit_files, restore_signals=False, status=1)
    assert "store: cannot write: File too large" in result.stderr
    assert not os.listdir("store")


def test_writer_killed_in_the_middle_of_a_file(rowjit, warm, x):
    rowjit(*warm, preexec_fn=limit_files, status=-signal.SIGXFSZ)
    [draft] = Path("store").iterdir()
    assert draft.stat().st_size == 1000
    assert not run(rowjit, x)
    rowjit(*warm)
    assert not run(rowjit, x, env=ONLY)
    # Until it is old, it could be that of a live writer.
    assert "removed 0 of 2" in rowjit.text("cache", "prune")
    os.utime(draft, (0, 0))
    assert "removed 1 of 2" in rowjit.text("cache", "prune")
    assert len(entries()) == 1


def test_sixteen_processes_warm_one_store(rowjit, warm, x):
    processes = [rowjit.start(*warm, "--any-cols") for _ in range(16)]
    assert [(*process.communicate()[1:], process.returncode) for process in processes] == [
        (b"", 0)
    ] * 16
    assert "0 kernels compiled" in rowjit.text(*warm, "--any-cols", "--check")
    assert sorted(Path("store").iterdir()) == entries()
    rowjit("cache", "verify")
    assert not run(rowjit, x, env=ONLY)


def test_store_stays_within_its_size(rowjit, warm, x):
    def size():
        return sum(path.stat().st_size for path in entries())

    limit = {"ROWJIT_DISK_BYTES": "20K"}
    assert "ROWJIT_DISK_BYTES" in rowjit(*warm, "--any-cols", env=limit, status=1).stderr
    assert 0 < size() <= 20 << 10
    rowjit("warm", "-", feed=b"rms_norm cols=any")
    Path("store/notes.txt").write_text("mine")
    assert size() > 40 << 10
    rowjit("cache", "prune", env={"ROWJIT_DISK_BYTES": "40K"})
    assert 20 << 10 < size() <= 40 << 10
    rowjit("warm", "-", feed=b"log_softmax cols=36..37", env=limit)
    assert size() <= 20 << 10
    assert "log_softmax" in rowjit.text("cache", "list")
    rowjit("cache", "clear")
    assert os.listdir("store") == ["notes.txt"]


def test_warm_up_that_does_not_fit_removes_nothing(rowjit, warm):
    rowjit(*warm)
    [entry] = entries()
    rowjit("warm", "-", feed=b"rms_norm cols=any", env={"ROWJIT_DISK_BYTES": "20K"}, status=1)
    assert entry.exists()


def test_unreadable_entry_is_not_pruned_as_damage(rowjit, warm, unprivileged):
    rowjit(*warm)
    [entry] = entries()
    entry.chmod(0)
    prefix = unprivileged and tuple(
        word.replace("=-dac_override", "=-dac_override,-dac_read_search") for word in unprivileged
    )
    assert rowjit.text("cache", "list", prefix=prefix).startswith("refused")
    assert "removed 0 of 1" in rowjit.text("cache", "prune", prefix=prefix)


def test_rebuilding_fails_if_a_descriptor_is_lost(rowjit, warm):
    rowjit(*warm)
    flip(*entries())
    rowjit("warm", "-", feed=b"softmax cols=2")
    assert "left out 1 of the entries" in rowjit("warm", "store", "--dir=new", status=1).stderr
    assert len(os.listdir("new")) == 1


def test_list_and_prune_tell_damage_apart(rowjit, warm, jit):
    rowjit(*warm)
    flip(*entries())
    rowjit("warm", "-", feed=b"softmax cols=2")
    good, bad, total = (line.split() for line in rowjit.text("cache", "list").splitlines())
    assert good[:2] + good[3:] == ["ok", jit, "softmax", "dtype=f32", "cols=2"]
    assert (bad[0], total[1]) == ("damaged", "1")
    assert "removed 1 of 2" in rowjit.text("cache", "prune")
    rowjit("cache", "verify")


@pytest.mark.usefixtures("gpu", "warm")
def test_gpu_kernels_are_stored_as_they_are_compiled(rowjit, x, unprivileged):
    def kinds(**options):
        env = {"ROWJIT_VERBOSE": "1"} | options.pop("env", {})
        return [line.split()[1] for line in run(rowjit, x, "--device=cuda", env=env, **options)]

    assert kinds(env={"ROWJIT_DISK_BYTES": "1K"}) == ["compiled"]
    assert kinds() == ["compiled"]
    assert kinds() == ["loaded"]
    flip(*entries())
    assert kinds() == ["warning:", "compiled"]
    assert kinds() == ["loaded"]
    rowjit("cache", "clear")
    Path("store").chmod(0o555)
    assert kinds(prefix=unprivileged) == ["compiled"]
    assert not entries()
