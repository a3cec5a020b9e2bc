"""One durable queue for all work that outlives a request.

add ──► due ──► held (an owner, a lease, an epoch) ──► finished ──(retention)──► gone
         ▲        │ later, park, or its owner is lost
         └────────┘
"""
