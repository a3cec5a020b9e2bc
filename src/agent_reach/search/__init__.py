"""Finds tools by what they do. It gives candidates, and never executes one."""
