import signal

import pytest
from harness import DATA

# Under nohup or `&` these are ignored, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(scope="session")
def corpora():
    """The folder of public corpora."""
    if DATA is None:
        pytest.skip("CINDERBOX_TEST_DATA does not name the folder of public corpora")
    return DATA
