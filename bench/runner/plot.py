"""The charts of the table and of the sweep."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .job import Case
from .result import Result, values_of

COLOURS = {"rowjit": "C3", "oneDNN": "C0", "PyTorch": "C1", "ONNX": "C2", "copy": "0.6"}


def _table(rows: list[Result]) -> Figure:
    """A dot for each case, on the line of its op."""
    ops = [Case.parse(row.job.name).op.removesuffix("_backward") for row in rows]
    figure = Figure((7.5, 1 + 0.21 * len(set(ops))), layout="constrained")
    axes = figure.subplots()
    ratios = [values_of(row.figures["ratio"])[0] for row in rows]
    colours = [COLOURS["rowjit"] if ratio >= 1 else "black" for ratio in ratios]
    axes.scatter(ratios, ops, s=22, c=colours, alpha=0.6, linewidths=0)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(axis="y", linewidth=0.3)
    axes.set_xlabel("the fastest peer's time over rowjit's, on one thread, forward and backward")
    axes.tick_params(labelsize=8)
    return figure


def _sweep(rows: list[Result]) -> Figure:
    lines: dict[tuple[str, str], dict[int, Result]] = {}
    for row in rows:
        size, _, name = row.job.name.partition("/")
        case = Case.parse(name)
        lines.setdefault((case.op, size), {})[case.shape[1]] = row
    ops, sizes = (list(dict.fromkeys(key[part] for key in lines)) for part in (0, 1))
    figure = Figure((3.6 * len(sizes), 2.7 * len(ops)), layout="constrained")
    grid = figure.subplots(len(ops), len(sizes), squeeze=False, sharex=True)
    for (op, size), points in lines.items():
        axes = grid[ops.index(op), sizes.index(size)]
        for name, colour in COLOURS.items():
            times = {
                x: row.ns_per_element(name) for x, row in points.items() if name in row.seconds
            }
            axes.loglog(list(times), list(times.values()), ".-", color=colour, label=name)
        axes.set_title(f"{op}, {size}", size=10)
    grid[0, 0].legend(fontsize=8)
    figure.supxlabel("row length")
    figure.supylabel("ns an element, on one thread")
    return figure


def draw(rows: list[Result], folder: Path) -> None:
    """Of several runs, it draws the last."""
    latest = {row.job.label: row for row in rows if row.peers}.values()
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rowjit"})
    for section, make, name in [("peers", _table, "peers.svg"), ("sweep", _sweep, "sweep.png")]:
        if own := [row for row in latest if row.job.section == section]:
            make(own).savefig(folder / name, dpi=90, metadata={"Date": None})
            print(f"Drew {folder / name}")
