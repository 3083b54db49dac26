"""The section of a CUDA memory snapshot."""
