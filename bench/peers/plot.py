"""The charts of the table and of the sweep."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

Rows = list[dict[str, Any]]
COLOURS = {"rowjit": "C3", "oneDNN": "C0", "PyTorch": "C1", "ONNX": "C2", "copy": "0.6"}


def _table(rows: Rows) -> Figure:
    figure = Figure((7.5, 1 + 0.21 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row["ratio"] for row in rows]
    bars = axes.barh([row["name"] for row in rows], ratios, color=COLOURS["rowjit"])
    axes.bar_label(bars, [f" {row['ratio']:.1f}x {row['fastest_peer']}" for row in rows], size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, 1.2 * max(ratios)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("the fastest peer's time over rowjit's, on one thread")
    axes.tick_params(labelsize=8)
    return figure


def _sweep(rows: Rows) -> Figure:
    lines: dict[tuple[str, str], Rows] = {}
    for row in rows:
        size, _, name = row["name"].partition("/")
        op, shape = name.split()
        lines.setdefault((op, size), []).append(row | {"cols": int(shape.split("x")[1])})
    ops, sizes = (list(dict.fromkeys(key[part] for key in lines)) for part in (0, 1))
    figure = Figure((3.6 * len(sizes), 2.7 * len(ops)), layout="constrained")
    grid = figure.subplots(len(ops), len(sizes), squeeze=False, sharex=True)
    for (op, size), points in lines.items():
        axes = grid[ops.index(op), sizes.index(size)]
        for name, colour in COLOURS.items():
            times = [point["ns_per_element"].get(name) for point in points]
            axes.loglog([point["cols"] for point in points], times, ".-", color=colour, label=name)
        axes.set_title(f"{op}, {size}", size=10)
    grid[0, 0].legend(fontsize=8)
    figure.supxlabel("row length")
    figure.supylabel("ns an element, on one thread")
    return figure


def draw(rows: Rows, folder: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rowjit"})
    for section, make, name in [("peers", _table, "peers.svg"), ("sweep", _sweep, "sweep.png")]:
        if own := [row for row in rows if row["section"] == section and row["threads"] == 1]:
            make(own).savefig(folder / name, dpi=90, metadata={"Date": None})
            print(f"Drew {folder / name}")
