"""Fuzzes the parsers, the HTTP server and the REST API, on a gateway and a backend that it starts.

The same seed gives the same inputs. It prints each kind of fault once, with its shortest input.
"""

import argparse
import importlib
import sys
from pathlib import Path
from random import Random

sys.path.append(str(Path(__file__).parents[2] / "tests"))

from harness import Run

PARTS = ("parsers", "wire", "messages", "api")


def main():
    parser = argparse.ArgumentParser(prog="python scripts/fuzz", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=float, default=30, help="for each part")
    parser.add_argument("--seed", type=int, default=1)
    options, faults = parser.parse_args(), 0
    for part in options.only:
        run = Run(Random(options.seed), options.seconds)
        importlib.import_module(part).fuzz(run)
        faults += run.report(part)
    return bool(faults)


sys.exit(main())
