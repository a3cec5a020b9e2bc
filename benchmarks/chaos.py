"""Sends keyed writes through gateways that keep being killed, to a backend that keeps failing.

The backend's own count of effects is the judge. Exits with 1 if a write took effect twice, an
acknowledged result was lost, an answer was untrue, or too few writes succeeded.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from agent_reach import AsyncClient

from .instance import Instance
from .processes import free_port

CALLERS = 32
TIMEOUT_MS = 500
# The gateway could not be reached or had not finished, so the caller asks again under its key.
ASK_AGAIN = {"gateway_unavailable", "in_progress", "store_unavailable", "backend_unavailable", "circuit_open"}


class Backend:
    """Charges a payment, and for a share of them then loses, delays or spoils its reply."""

    def __init__(self, faulty_share: float, rng: random.Random) -> None:
        self.effects: Counter[int] = Counter()
        self.faults = 0
        self._faulty_share, self._rng = faulty_share, rng

    async def answer(self, _target: str, body: bytes) -> tuple[int, object] | None:
        payment = json.loads(body)["payment"]
        self.effects[payment] += 1
        fault = (
            self._rng.choice(["drop", "stall", "500"]) if self._rng.random() < self._faulty_share else None
        )
        self.faults += fault is not None
        if fault == "drop":
            return None
        await asyncio.sleep(2 * TIMEOUT_MS / 1000 if fault == "stall" else self._rng.uniform(0, 0.005))
        return 500 if fault == "500" else 200, {"payment": payment, "receipt": self._rng.getrandbits(48)}


class Node:
    def __init__(self, config: Path) -> None:
        self._config, self._port = config, free_port()
        self.client = AsyncClient(f"http://127.0.0.1:{self._port}")

    async def start(self) -> None:
        command = ["-m", "agent_reach", "start", "--config", self._config, "--port", str(self._port)]
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, *command, stdout=asyncio.subprocess.PIPE
        )
        if not await self._process.stdout.readline():
            raise SystemExit("A gateway did not start.")

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()


async def pay(nodes: list[Node], payment: int, rng: random.Random):
    for _ in range(100):
        answer = await rng.choice(nodes).client.call(
            "pay", {"payment": payment}, idempotency_key=f"pay-{payment}"
        )
        if answer.call_id and (answer.ok or answer.error.code not in ASK_AGAIN):
            break
        await asyncio.sleep(0.02)
    return answer


async def pay_all(nodes: list[Node], count: int, rng: random.Random, answers: dict) -> None:
    payments = iter(range(count))

    async def caller() -> None:
        for payment in payments:
            answers[payment] = await pay(nodes, payment, rng)

    await asyncio.gather(*(caller() for _ in range(CALLERS)))


async def keep_killing(
    nodes: list[Node], options: argparse.Namespace, rng: random.Random, answers: dict
) -> int:
    """Kills a gateway at even steps of the run, and counts the kills that fell inside it."""
    for kill in range(options.kills):
        while len(answers) < (kill + 1) * options.writes / (options.kills + 4):
            await asyncio.sleep(0.001)
        if len(answers) == options.writes:
            return kill
        node = rng.choice(nodes)
        await node.kill()
        await node.start()
    return options.kills


async def run(options: argparse.Namespace, folder: Path) -> bool:
    rng = random.Random(options.seed)
    backend = Backend(options.faults, rng)
    bank = Instance(backend.answer)
    await bank.start()
    tool = {
        "name": "pay",
        "backend": "bank",
        "effect": "write",
        "timeout_ms": TIMEOUT_MS,
        "deadline_ms": 10_000,
    }
    config = folder / "reach-config.yaml"
    config.write_text(json.dumps({"backends": {"bank": {"type": "http", "url": bank.url}}, "tools": [tool]}))
    nodes, first, final = [Node(config) for _ in range(2)], {}, {}
    await asyncio.gather(*(node.start() for node in nodes))
    try:
        _, kills = await asyncio.gather(
            pay_all(nodes, options.writes, rng, first), keep_killing(nodes, options, rng, first)
        )
        await asyncio.sleep(3 * TIMEOUT_MS / 1000)  # for late answers
        for node in nodes:
            await node.kill()
            await node.start()
        await pay_all(nodes, options.writes, rng, final)  # every key again, after a last kill of all
    finally:
        await asyncio.gather(*(node.kill() for node in nodes))
        bank.kill()

    effects, statuses = backend.effects, Counter(answer.status for answer in final.values())
    faults = {
        "duplicate effects": sum(count > 1 for count in effects.values()),
        "acknowledged results lost": sum(a.ok and a.payload != final[p].payload for p, a in first.items()),
        "untrue answers": sum(
            a.side_effect == ("none" if effects[p] else "applied") for p, a in final.items()
        )
        + sum(a.ok and not effects[p] for p, a in first.items()),
    }
    print(f"{options.writes:,} writes, {kills} kills, {backend.faults} faulty replies")
    print(f"succeeded at once: {sum(answer.ok for answer in first.values()):,}")
    for name, count in {**{s: statuses[s] for s in ("succeeded", "unknown", "failed")}, **faults}.items():
        print(f"{name}: {count:,}")
    return (
        not any(faults.values())
        and kills >= min(options.kills, 20)
        and statuses["succeeded"] >= 0.9 * options.writes
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--writes", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=24)
    parser.add_argument("--faults", type=float, default=0.025, help="the share of faulty replies")
    parser.add_argument("--seed", type=int, default=1)
    with tempfile.TemporaryDirectory(prefix="reach-chaos-") as folder:
        return int(not asyncio.run(run(parser.parse_args(), Path(folder))))


if __name__ == "__main__":
    sys.exit(main())
