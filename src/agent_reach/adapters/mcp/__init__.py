"""MCP servers as backends.

`adapter` takes a caller's `session` from the `pool`; a session speaks either revision over a `link`,
which is a `child`, or `streamable` or `sse` at an `endpoint`.
`sync` keeps the `catalog` of its tools current.
"""
