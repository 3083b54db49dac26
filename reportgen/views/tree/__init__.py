"""The tree-packing section: `page` for the report and `terminal` for text."""
