"""The MCP interface, in every revision.

`http` and `stdio` turn messages into `requests`, and `service` answers them. The gateway mostly relays
JSON between revisions, so it speaks JSON-RPC itself: one path, at a tenth of the SDK's cost.
"""
