import pytest

from tests.mlir.writing import read, save


@pytest.fixture
def collected(tmp_path):
    """`collected(text, **options)` reads the text as a final.mlir."""
    return lambda text, **options: read(save(tmp_path, text), **options)
