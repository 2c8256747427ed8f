import pytest
from harness import DATA


@pytest.fixture(scope="session")
def corpora():
    """The folder of public corpora."""
    if DATA is None:
        pytest.skip("CINDERBOX_TEST_DATA does not name the folder of public corpora")
    return DATA
