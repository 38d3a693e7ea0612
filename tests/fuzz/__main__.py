"""`python -m tests.fuzz [SECONDS [TARGET ...]]` fuzzes each target in turn, for so long.

The corpus lives in a temporary folder, which is kept only if it holds a failing input.
"""

import argparse
import logging
import multiprocessing
import shutil
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["trio_sse"]):
    from tests.fuzz.targets import TARGETS


def fuzz(name, seconds, folder):
    def run_one(data):
        try:
            target(data)
        except BaseException:  # In a forked process, libFuzzer does not get to save the input.
            (folder / "failing-input").write_bytes(data)
            raise

    logging.disable()
    target, seeds = TARGETS[name]
    corpus = folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    options = {
        "artifact_prefix": f"{folder}/",
        "max_len": 8192,
        "max_total_time": seconds,
        "print_final_stats": 1,
        "timeout": 10,
        "verbosity": 0,
    }
    atheris.Setup([name, str(corpus), *(f"-{k}={v}" for k, v in options.items())], run_one)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int, nargs="?", default=30)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    arguments = parser.parse_args()
    if arguments.seconds < 1 or not TARGETS.keys() >= set(arguments.targets):
        parser.error(f"give at least 1 second, and targets from {', '.join(TARGETS)}")
    failures = []
    for name in arguments.targets:
        print(f"== {name}", flush=True)
        folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
        # libFuzzer ends its process when it is done.
        process = multiprocessing.get_context("fork").Process(
            target=fuzz, args=(name, arguments.seconds, folder)
        )
        process.start()
        process.join()
        if process.exitcode:
            failures.append(f"{name} failed; its input is in {folder}")
        else:
            shutil.rmtree(folder)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
