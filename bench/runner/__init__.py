"""The benchmark's list of cases and targets, and its report. `./dev bench` runs this.

The programs that measure know no list and print no table; `programs.py` says how they are asked.
Only `plot.py` needs more than Python's standard library, so the hardware kit can carry the rest.
"""
