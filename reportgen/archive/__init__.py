"""A folder of nightly reports with an index and trends. docs/archive.md describes its files.

`reader` takes no lock and writes nothing. `store` changes an archive.
"""
