"""The analyses of one trace. `summary.summarise` runs them all."""
