"""Pure functions from plain geometry to SVG or PNG. They know no collector."""
