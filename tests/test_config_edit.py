"""Adding a backend to a config file that a person wrote."""

import pytest

from agent_reach import ConfigError
from agent_reach.config import document
from agent_reach.config.edit import add_backends

NEW = {"新": {"type": "mcp", "command": ["run", "1e3", "no", "--flag"]}}
WRITTEN = "# keep me\nbackends:  # and me\n    old: {type: http}\ntools: []"


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"# keep me\nserver: {port: 1}",
        b"# keep me\nbackends: {}\n",
        b"# keep me\nbackends:\n",
        WRITTEN.encode(),
        WRITTEN.replace("\n", "\r\n").encode("utf-8-sig"),
        b'{"backends": {"old": {"type": "http"}}}',
    ],
)
def test_the_rest_of_the_file_is_kept(tmp_path, content):
    (path := tmp_path / "c.yaml").write_bytes(content)
    before = next(iter(document.parse(content)), {})
    add_backends(path, NEW)
    edited = path.read_bytes()
    assert document.parse(edited) == [before | {"backends": (before.get("backends") or {}) | NEW}]
    assert (edited.count(b"#"), b"\r\n" in edited) == (content.count(b"#"), b"\r\n" in content)


@pytest.mark.parametrize(
    ("content", "said"),
    [("backends:\n  新: {}", "exists"), ("backends: {a: {}}", "yourself"), ("[1]", "not a config")],
)
def test_a_file_that_cannot_be_edited_is_left_alone(tmp_path, content, said):
    (path := tmp_path / "c.yaml").write_text(content, "utf-8")
    with pytest.raises(ConfigError, match=said):
        add_backends(path, NEW)
    assert path.read_text("utf-8") == content
