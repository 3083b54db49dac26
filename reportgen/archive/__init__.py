"""A folder of nightly reports with an index and trends. docs/archive.md describes its files.

This package only reads, and takes no lock. `pipeline/archiving.py` and `pipeline/pruning.py` change an archive.
"""
