"""What calls leave behind: records, roll-ups, metrics, spans and log lines. All come from one `Record`."""
