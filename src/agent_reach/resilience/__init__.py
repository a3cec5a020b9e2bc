"""Limits, breakers and queues. Each takes the time as an argument, so none owns a clock."""
