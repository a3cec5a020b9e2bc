"""The A2A interface: chosen tools as an agent's skills. A message is a call, and a task is its answer."""
