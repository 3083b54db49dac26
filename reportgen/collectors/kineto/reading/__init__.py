"""From the bytes of a trace file to columns: stream → pieces → events (with repair) → columns → trace."""
