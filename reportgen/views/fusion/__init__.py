"""A fusion section as a page, as terminal text and as DOT."""
