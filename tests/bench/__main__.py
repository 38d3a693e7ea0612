import importlib
import platform
import sys

from .harness import ROUNDS, run_origin

SUITES = ["decoding", "reading", "scale", "replies", "serving", "broadcast", "gateway", "product"]

print(f"Python {platform.python_version()} on {platform.system()}, median of {ROUNDS} rounds")
with run_origin() as url:
    for suite in sys.argv[1:] or SUITES:
        module, _, table = suite.partition(".")
        tables = importlib.import_module(f"tests.bench.{module}").TABLES
        for function in tables:
            if table in ("", function.__name__):
                function(url)
