"""JSON that is read in pieces is what it would be if read whole."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_reach.core import bulk, jsontext

from support.backend import reply
from support.gateways import embedded, tool

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=3), inner, max_size=5),
)


def outcome(decode):
    try:
        return repr(decode())
    except jsontext.InvalidJson as error:
        return type(error)


@given(VALUES, st.sampled_from([None, 1]), st.integers(1, 4), st.integers(0, 400), st.binary(max_size=1))
def test_any_text_in_pieces(value, indent, max_nesting, place, damage):
    text = json.dumps(value, indent=indent, ensure_ascii=False).encode()
    text = b" " + text[:place] + damage + text[place:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk, "WHOLE_BYTES", 0)
        patch.setattr(bulk, "_QUICK_BYTES", 0)
        patch.setattr(bulk, "_PIECE_BYTES", 6)
        in_pieces = outcome(lambda: asyncio.run(bulk.decode(text, max_nesting)))
    whole = outcome(lambda: jsontext.decode(text, max_nesting))
    assert in_pieces == whole or (isinstance(whole, type) and in_pieces is jsontext.TooDeep)


async def test_the_loop_turns_while_a_large_reply_is_read(tmp_path, backend):
    rows = [{"id": 2**53 + n, "price": 0.1, "tags": ["上海"]} for n in range(50_000)]
    exact = b'{"exact": 0.12345678901234567890123, "page": %b}' % json.dumps({"rows": rows}).encode()
    backend.script("/t", reply(exact), reply(b"[" * 200 + exact + b"]" * 200), reply(exact[:-2]))
    async with embedded(tmp_path, backend.url, tool(timeout_ms=60_000)) as gateway:
        data = (await gateway.call("t")).data
        assert data["page"]["rows"] == rows and str(data["exact"]) == "0.12345678901234567890123"
        assert "100 levels" in (await gateway.call("t")).error.message
        assert (await gateway.call("t")).error.code == "unexpected_result"
    reading, turns = asyncio.create_task(bulk.decode(exact, 100)), 0
    while not reading.done():
        turns += await asyncio.sleep(0, 1)
    assert turns > len(exact) / 100_000


@pytest.mark.parametrize("leaf", [b"", b"1", b"0.12345678901234567890123", b'"[[["'])
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'[{"a":', b"}]")])
def test_a_long_text_meets_the_limit_on_nesting_exactly(opening, closing, leaf):
    times = 98 // len(closing)
    text = b'["%b", %b[%b]%b]' % (b"x" * 20_000, opening * times, leaf, closing * times)
    assert len(jsontext.decode(text, 100)) == 2
    with pytest.raises(jsontext.TooDeep):
        jsontext.decode(text, 99)
