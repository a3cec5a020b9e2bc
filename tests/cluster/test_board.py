"""Every board keeps entries and buckets alike."""

import asyncio
import socket

import pytest

from agent_reach.cluster.board import CutOff
from agent_reach.cluster.hub import Hub, HubBoard
from agent_reach.cluster.local import LocalBoard
from agent_reach.cluster.redis import RedisBoard
from agent_reach.config.settings import Settings

from support.backend import eventually

ONE, OTHER = ("session", "一"), ("cache", "一")


@pytest.fixture(params=["local", "hub", "redis"])
async def board(request):
    if request.param == "hub":
        ours, theirs = socket.socketpair()
        serving = asyncio.create_task(Hub(Settings()).serve(ours, "me", print))
        board = HubBoard(theirs.detach(), 1)
    elif request.param == "redis":
        url = request.getfixturevalue("redis").url
        board = RedisBoard(lambda: url)
    else:
        board = LocalBoard(Settings())
    await board.open("me")
    yield board
    await board.close()
    if request.param == "hub":
        await serving


async def test_a_write_changes_its_own_fields(board):
    large = bytes(range(256)) * 20_000
    await board.write(ONE, {"a": b"1", "b": b"2", "c": b""}, 60_000)
    await board.write(ONE, {"a": None, "b": large}, 60_000)
    await board.write(ONE, {"c": b"late", "d": b"4"}, 60_000, keep=True)
    assert await board.read(ONE, OTHER) == [{"b": large, "c": b"", "d": b"4"}, {}]
    await board.drop(ONE, OTHER)
    assert await board.read(ONE) == [{}]


async def test_an_entry_expires(board):
    await board.write(ONE, {"a": b"1"}, 1)
    await asyncio.sleep(0.01)
    assert await board.read(ONE) == [{}]


async def test_no_token_is_given_twice(board):
    draws = await asyncio.gather(*(board.draw("b", 0.001, 10, 3) for _ in range(5)))
    assert sorted(given for given, _ in draws) == [0, 1, 3, 3, 3]
    assert 900 < max(wait for _, wait in draws) <= 1000
    assert await board.draw("another", 0.001, 10, 3) == (3, 0)


async def test_an_entry_that_missed_a_change_is_gone_when_redis_is_back(redis):
    board = RedisBoard(lambda: redis.url)
    await board.open("me")
    for key in (ONE, OTHER):
        await board.write(key, {"a": b"old"}, 600_000)
    with redis.paused():
        with pytest.raises(CutOff):
            await board.read(ONE)
        with pytest.raises(CutOff):
            await board.write(ONE, {"a": b"new"}, 600_000)
    await eventually(lambda: not board.was_cut_off())
    assert await board.read(ONE, OTHER) == [{}, {"a": b"old"}]
    await board.close()
