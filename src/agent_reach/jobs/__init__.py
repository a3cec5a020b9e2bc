"""Calls that outlive their requests: background jobs, deferred writes, and work that a backend has accepted.

The ledger alone says how a call stands and whether it may be sent. An item in the work queue only sees to
it that someone looks at the row, so an item that runs twice sends nothing twice.
"""
