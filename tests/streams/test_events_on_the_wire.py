"""Server-sent events in each form that the HTML standard allows, however the bytes are cut."""

import pytest

from agent_reach.net.lines import Events

from support.backend import reply
from support.gateways import embedded, tool
from support.streams import SSE

each_ending = pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])


@each_ending
def test_every_cut_gives_the_same_events(ending):
    text = "\ufeffdata: a\ndata: b\n\nevent:\nid: 查\ndata: c\n\nid: x\0\nevent: e\ndata: d\n\n"
    stream, found = text.replace("\n", ending).encode(), []
    for cut in range(len(stream)):
        found.clear()
        events = Events(lambda *event: found.append(event), 100)
        for piece in (stream[:cut], b"", stream[cut:]):
            events.feed(piece)
        assert (found, events.last_id) == ([(b"message", b"a\nb"), (b"message", b"c"), (b"e", b"d")], "查")


@each_ending
async def test_a_backend_may_end_its_lines_in_any_way(tmp_path, backend, ending):
    backend.script("/t", reply("data: a\n\ndata: b\n".replace("\n", ending).encode(), content_type=SSE))
    async with embedded(tmp_path, backend.url, tool(stream=True)) as gateway:
        assert (await gateway.call("t", {})).data == ["a", "b"]
