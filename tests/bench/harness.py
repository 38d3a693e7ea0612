"""Runs each measurement in a process of its own, and prints tables of medians."""

import contextlib
import functools
import importlib
import inspect
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlencode

ROUNDS = int(os.environ.get("BENCH_ROUNDS", 3))
# In the environment, because a child of a pinned process would see only one.
CORES = json.loads(os.environ.setdefault("BENCH_CORES", str(sorted(os.sched_getaffinity(0)))))


@contextlib.contextmanager
def run_origin():
    """Start the origin, and yield a function that makes its URLs."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))
    pin(0, -1)  # The load gets one core, and what is measured another.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BENCH_CA"] = f"{folder}/ca.pem"
        command = [sys.executable, "-m", "tests.bench.origin", os.environ["BENCH_CA"]]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as origin:
            bases = json.loads(origin.stdout.readline())

            def url(route, scheme="http", **options):
                if route == "paced":
                    options["run"] = uuid.uuid4().hex
                return f"{bases[scheme]}/{route}/{urlencode(options)}"

            yield url


def pin(pid, core):
    """Two processes that wake each other may or may not share a core, which moves costs by half."""
    os.sched_setaffinity(pid, {CORES[core]})


def cpu_seconds(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def measure(function, *args):
    """Return `function(*args)`, called in a new process."""
    call = [function.__module__, function.__name__, json.dumps(args)]
    command = [sys.executable, "-m", "tests.bench.harness", *call]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def medians(run, contenders):
    """Return each contender's median. They take turns, so that a noisy moment hits them all."""
    rounds = [[run(contender) for contender in contenders] for _ in range(ROUNDS)]
    return [_median(results) for results in zip(*rounds, strict=True)]


def _median(results):
    if isinstance(results[0], list):
        return [statistics.median(column) for column in zip(*results, strict=True)]
    return statistics.median(results)


def heading(title, *columns):
    print(f"\n### {title}\n\n| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")


def row(label, values):
    """Print costs: ours first, then each other one with its ratio to ours."""
    ours, *others = values
    cells = [number(ours), *(f"{number(other)} ({other / ours:.2f}x)" for other in others)]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


if __name__ == "__main__":
    pin(0, 0)
    module, name, arguments = sys.argv[1:]
    function = getattr(importlib.import_module(module), name)
    if inspect.iscoroutinefunction(function):
        import trio

        function = functools.partial(trio.run, function)
    print(json.dumps(function(*json.loads(arguments))))
