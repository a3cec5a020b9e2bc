"""Brokers. The outbox relays events to one, and takes in the events that others have put there."""
