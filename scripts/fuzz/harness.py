"""What the parts share: a time bound, mutations, a tally, and a gateway."""

import copy
import json
import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from time import monotonic, process_time

from support.backend import Backend, drop, reply
from support.gateways import serve, write_config

CONFIG = Path(__file__).with_name("reach-config.yaml").read_text("utf-8")
KEY, OPERATOR_KEY = "a-callers-key-for-the-fuzzer-alone", "an-operators-key-for-the-fuzzer-alone"

_ODD_TEXT = [*"\"'`\\{}[]()<>,:;=$*&#!?@%-+._/| \t\r\n\0查é😀²\ufeff\u2028", "\r\n", "\\u", "\\ud800"]
_ODD_TEXT += ["1e999", "9" * 30, "9" * 5000, "1e9999999999999999999999", "null", "NaN", "-0"]
_ODD_VALUES = [
    None,
    True,
    False,
    0,
    -1,
    1.5,
    2**63,
    10**30,
    1e300,
    "",
    " ",
    "\0",
    "查\n",
    "x" * 300,
    "\ud800",
]
_ODD_VALUES += [[], {}, [None], [[]], [{}], {"": {}}, {"a": None}]
_SLOW_S = 1


class Run:
    def __init__(self, random, seconds):
        self.random, self.seconds = random, seconds
        self.counts, self._faults = Counter(), {}

    def rounds(self):
        end = monotonic() + self.seconds
        while monotonic() < end:
            yield

    @contextmanager
    def case(self, name, given):
        self.counts[name] += 1
        start = process_time()
        try:
            yield
            assert process_time() - start < _SLOW_S, "too slow"
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{name}: {type(error).__name__} at {place.filename}:{place.lineno}"
            shown = f"{given!r:.600}\n    {error!s:.3000}"
            self._faults[kind] = min(self._faults.get(kind, shown), shown, key=len)

    def report(self, part):
        print(f"{part}: {len(self._faults)} faults in {dict(self.counts)}", flush=True)
        for kind, shown in self._faults.items():
            print(f"  {kind}\n    {shown}", flush=True)
        return len(self._faults)

    def text(self, samples):
        """One of them, after a few edits."""
        random = self.random
        text = random.choice(samples)
        for _ in range(random.randint(1, 4)):
            start = random.randint(0, len(text))
            end, other = start + random.choice((0, 0, 1, 1, 3, 10)), random.choice(samples)
            borrowed = other[(at := random.randint(0, len(other))) : at + random.randint(1, 20)]
            repeated = text[start:end] * random.choice((2, 2, 2, 300))
            text = (
                text[:start]
                + random.choice(["", borrowed, repeated, *random.sample(_ODD_TEXT, 3)])
                + text[end:]
            )
        return text

    def value(self, sample):
        """A copy in which one or two members are odd, or gone."""
        value = copy.deepcopy(sample)
        for _ in range(self.random.randint(1, 2)):
            if places := list(_places(value)):
                holder, key = self.random.choice(places)
                holder[key] = copy.deepcopy(self.random.choice(_ODD_VALUES))
                if self.random.random() < 0.15:
                    del holder[key]
        return value

    def pieces(self, content):
        cuts = sorted(self.random.randint(0, len(content)) for _ in range(self.random.choice((0, 1, 5))))
        return [content[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@contextmanager
def gateway(run):
    """Any exception in its log is a fault."""
    with tempfile.TemporaryDirectory() as folder, Backend() as backend:
        backend.script("/dropped", *[drop] * 1000)
        backend.script("/refused", *[reply({}, 422)] * 1000)
        config = write_config(folder, CONFIG.replace("http://127.0.0.1:9000", backend.url))
        with serve(config, env={"FUZZ_KEY": KEY, "AGENT_REACH_OPERATOR_KEY": OPERATOR_KEY}) as server:
            yield server
            failed = (line for line in server.stderr().splitlines() if "Traceback" in line)
            for end in {line[-700:] for line in failed}:
                with run.case(f"log {json.dumps(end[-80:])}", ""):
                    raise AssertionError(end)
