"""The MCP interface.

A plain `tools/call` is served directly, at a tenth of the SDK's cost. Everything else, and any
call that is not plainly well formed, goes to the SDK. Both end in `tools.call_tool`.
"""
