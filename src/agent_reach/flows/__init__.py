"""Declared steps that run as one tool, and the undoing of calls that must not stand alone.

running ──► completed
   │ a step failed
   ▼
compensating ──► compensated

From `running` and `compensating`, a run can be `parked` on a call that has not ended, or be in `review`.
"""
