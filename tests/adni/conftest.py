import tarfile
from types import SimpleNamespace

import pytest

from tests.adni.mock_download import GRADIENTS, MockDownload, write_processed, write_slices


@pytest.fixture
def mock(tmp_path):
    return MockDownload(tmp_path)


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    root = tmp_path_factory.mktemp("synthetic")
    return SimpleNamespace(
        t1w=write_slices(root / "t1w", 8, seed=1),
        dwi=write_slices(root / "dwi", 3, GRADIENTS, seed=2),
        processed=write_processed(root / "processed"),
    )


@pytest.fixture(scope="session")
def public_dicom(shared_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("dicom")
    for path in shared_data.glob("dicom/*/dicom.tar.gz"):
        with tarfile.open(path) as archive:
            archive.extractall(root, filter="data")
    return root
