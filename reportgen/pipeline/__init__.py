"""From a config to a document, and from a document to a page."""
