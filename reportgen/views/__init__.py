"""Views turn a section's facts into template variables and terminal text."""
