"""Outbound HTTP/1.1: llhttp parses, asyncio carries, and the pool between them is ours.

The promise about writes rests on three things: a request is never sent again, "never sent" is
known rather than guessed, and a cancelled read ends upstream. docs/architecture.md says which of
them each ready-made client lacks.
"""
