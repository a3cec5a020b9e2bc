"""Another agent as a backend, over A2A.

The SDK gives the protocol's types, its errors and its older revision. Its transports are not used: they
dial past the egress guard, and can't tell whether a request left.
"""
