"""Events: one is published, and each subscriber gets a delivery of its own in the work queue.

a program, a tool, the gateway, a broker ──► outbox ──► a handler, a tool, a webhook, a broker
                                                └─────► dead letters
"""
