"""The record that makes a write happen at most once.

claimed ──► sent ──► succeeded | failed | released (proved not applied)
  │  ▲        └────► unknown ──(late answer, lookup, operator)──► succeeded | failed | released
  ▼  │ approved
  held ──(denied, expired)──► failed          claimed ──(lease lost)──► released
"""
