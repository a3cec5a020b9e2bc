"""JSON Schema: validation that explains itself, and repair guided by the schema."""
