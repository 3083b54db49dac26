import itertools

import pytest

from tests.kineto.writing import read, save, save_ranks


@pytest.fixture
def collected(tmp_path):
    """`collected(events or bytes, header=, **options)` reads them as one trace."""
    return lambda content, header=None, **options: read(save(tmp_path, content, **(header or {})), **options)


@pytest.fixture
def collected_ranks(tmp_path):
    """`collected_ranks([events of rank 0, …], **options)` reads them as one job."""
    numbers = itertools.count()
    return lambda job, **options: read(save_ranks(tmp_path / f"job{next(numbers)}", job), **options)


@pytest.fixture(scope="session")
def real(shared):
    return shared / "kineto"
