import pytest


@pytest.fixture(scope="session")
def resnet_archive(tmp_path_factory):
    """A section of a .pt2 file starts no torch, so tests of the page and the commands use this."""
    from tests.fusion.building import exported, resnet

    return exported(tmp_path_factory.mktemp("fusion") / "resnet.pt2", *resnet())
