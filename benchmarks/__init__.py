"""Side-by-side benchmarks. Each command is a module: `python -m benchmarks.reads`."""


class BenchmarkError(Exception):
    """The run cannot give an honest figure. The message names the cause."""
