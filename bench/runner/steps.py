"""The whole training steps of bench/peers/steps.py."""

from collections.abc import Iterator

from .job import FBGEMM, PEERS, Job, Target

LARGE = {"entries": 300_000, "width": 128, "bags": 4096, "bag_size": 75, "uniform": False}
SMALL = {"entries": 100_000, "width": 32, "bags": 1024, "bag_size": 20, "uniform": False}
TABLES = {"large": LARGE, "small": SMALL, "large uniform": LARGE | {"uniform": True}}
ROUTES = ["drop-in", "fused"]
OPTIMIZERS = {"steps": ["SparseAdam", "Adagrad", "SGD"], "fbgemm": ["SGD", "row-wise Adagrad"]}
"""Of each section. The peer of the first is PyTorch."""
RATIOS = {
    "large SparseAdam drop-in": 10,
    "large SparseAdam fused": 13,
    "small SparseAdam drop-in": 6,
}


def _job(section: str, table: str, optimizer: str, route: str) -> Job:
    name = f"{table} {optimizer} {route}"
    problem = TABLES[table] | {"optimizer": optimizer}
    request = {"kind": "step", "problem": problem, "route": route, "allocating": True}
    if section == "fbgemm":
        return Job(FBGEMM, section, name, request, (Target("ratio", least=1),))
    targets = Target("ratio", least=RATIOS.get(name, 1)), Target("memory", most=1)
    return Job(PEERS, section, name, request, targets)


def jobs(section: str) -> Iterator[Job]:
    for table in TABLES:
        for optimizer in OPTIMIZERS[section]:
            yield from (_job(section, table, optimizer, route) for route in ROUTES)
