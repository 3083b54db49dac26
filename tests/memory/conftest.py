import pytest

from tests.memory.allocator import read, save


@pytest.fixture
def analysed(tmp_path):
    """What the collector makes of an allocator, or of a snapshot."""
    return lambda snapshot, **options: read(save(tmp_path / "snapshot.pickle", snapshot), **options)
