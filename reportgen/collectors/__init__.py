"""Collectors read one kind of input each, and return facts, metrics and findings."""
