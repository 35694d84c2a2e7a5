"""`rowjit run` writes all of its outputs or none, wherever they are."""

import io
import os
import resource
import select
import signal
import stat
from pathlib import Path

import numpy as np
import pytest
from formulas import assert_close, layer_norm, randn

NORM = ("run", "layer_norm", "x=x.npy")
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def default_signals():
    """A test run under nohup or in the background would pass some on as ignored."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def blocked(rowjit):
    """A run that has written two temporary files, and waits for its pipe to be read."""
    np.save("x.npy", randn(512, 1024))
    Path("mean.npy").write_bytes(b"old")
    os.mkdir("sub")
    outputs = ["y=-", "mean=mean.npy", "rstd=sub/rstd.npy"]
    with rowjit.start(*NORM, *outputs, preexec_fn=default_signals) as process:
        try:
            assert select.select([process.stdout], [], [], 120)[0]
            assert len(list(Path().rglob(".rowjit-*"))) == 2
            yield process
        finally:
            process.kill()


def assert_untouched(*others):
    assert {str(path) for path in Path().rglob("*")} == {"x.npy", "mean.npy", "sub", *others}
    assert Path("mean.npy").read_bytes() == b"old"


def test_output_may_be_the_input(rowjit, x):
    rowjit(*NORM, "y=x.npy")
    assert_close(np.load("x.npy"), layer_norm(x))
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("other", ["y.npy", "./y.npy", "sub/../y.npy", "link.npy"])
def test_two_outputs_to_one_file(rowjit, x, other, exists):
    os.mkdir("sub")
    os.symlink("y.npy", "link.npy")
    if exists:
        Path("y.npy").write_bytes(b"old")
    message = rowjit.fails(*NORM, "y=y.npy", f"mean={other}")
    assert f"y=y.npy and mean={other} are the same file" in message


def test_two_outputs_to_standard_output(rowjit, x):
    assert "same file" in rowjit.fails(*NORM, "y=-", "mean=/dev/stdout")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing/r.npy", "No such file"),
        ("sub", "got a folder"),
        ("sub/", "got a folder"),
        ("x.npy/r.npy", "Not a directory"),
        ("loop", "symbolic links"),
        ("n" * 300, "too long"),
    ],
)
def test_one_bad_path_stops_every_output(rowjit, x, path, cause):
    os.mkdir("sub")
    os.symlink("loop", "loop")
    Path("y.npy").write_bytes(b"old")
    message = rowjit.fails(*NORM, "y=y.npy", "mean=m.npy", f"rstd={path}")
    assert f"rstd={path}: " in message
    assert cause in message


def test_write_that_fails_halfway(rowjit, x):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    Path("y.npy").write_bytes(b"old")
    message = rowjit.fails(*NORM, "mean=m.npy", "y=y.npy", preexec_fn=limit)
    assert "y=y.npy: cannot write: File too large" in message


def test_full_device(rowjit, x):
    with open("/dev/full", "wb") as full:
        message = rowjit.fails(*NORM, "mean=m.npy", "y=-", stdout=full)
    assert "y=-: cannot write: No space left" in message


def test_reader_that_goes_away(blocked):
    blocked.stdout.close()
    assert blocked.wait(120) == 1
    assert b"y=-: cannot write: Broken pipe" in blocked.stderr.read()
    assert_untouched()


@pytest.mark.parametrize("number", SIGNALS)
def test_signal_leaves_nothing_behind(blocked, number):
    blocked.send_signal(number)
    blocked.communicate(timeout=120)
    assert blocked.returncode == -number
    assert_untouched()


def test_rename_that_fails_undoes_the_earlier_ones(blocked):
    os.mkdir("sub/rstd.npy")
    _, message = blocked.communicate(timeout=120)
    assert blocked.returncode == 1
    assert b"rstd=sub/rstd.npy: cannot replace" in message
    assert_untouched("sub/rstd.npy")


@pytest.mark.parametrize("exists", [False, True])
def test_symbolic_link_is_followed(rowjit, x, exists):
    os.mkdir("sub")
    os.symlink("real.npy", "sub/y.npy")
    if exists:
        Path("sub/real.npy").write_bytes(b"old")
    rowjit(*NORM, "y=sub/y.npy")
    assert os.readlink("sub/y.npy") == "real.npy"
    assert_close(np.load("sub/real.npy"), layer_norm(x))


def test_old_mode_is_kept_and_a_new_file_follows_the_umask(rowjit, x):
    Path("y.npy").write_bytes(b"old")
    os.chmod("y.npy", 0o664)
    rowjit(*NORM, "y=y.npy", "mean=m.npy", umask=0o027)
    assert stat.S_IMODE(os.stat("y.npy").st_mode) == 0o664
    assert stat.S_IMODE(os.stat("m.npy").st_mode) == 0o640


@pytest.mark.parametrize(("locked", "mode"), [("sub/y.npy", 0o444), ("sub", 0o555)])
def test_read_only_file_or_folder(rowjit, x, unprivileged, locked, mode):
    os.mkdir("sub")
    Path("sub/y.npy").write_bytes(b"old")
    os.chmod(locked, mode)
    assert "Permission denied" in rowjit.fails(*NORM, "y=sub/y.npy", prefix=unprivileged)


def test_redirected_standard_output_is_written_not_replaced(rowjit, x):
    Path("log").write_bytes(b"old")
    with open("log", "ab") as file:
        rowjit(*NORM, "y=/dev/stdout", stdout=file)
    data = Path("log").read_bytes()
    assert data.startswith(b"old")
    assert_close(np.load(io.BytesIO(data[3:])), layer_norm(x))


def test_named_pipe_is_written_not_replaced(rowjit, x):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        rowjit(*NORM, "y=pipe")
        assert_close(np.load(io.BytesIO(pipe.read())), layer_norm(x))
    assert Path("pipe").is_fifo()


def test_terminal_gets_no_binary_data(rowjit, x):
    controller, terminal = os.openpty()
    with open(controller, "rb"), open(terminal, "wb") as screen:
        assert "terminal" in rowjit.fails(*NORM, "mean=m.npy", "y=-", stdout=screen)
