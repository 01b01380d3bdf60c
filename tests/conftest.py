import pytest

from harness import Cluster

SKIPPED = 77


@pytest.fixture
def cluster():
    """A scratch directory and a place for stores, both removed afterwards."""
    with Cluster() as made:
        yield made


def pytest_sessionfinish(session, exitstatus):
    """Lets CTest report a test with a skipped case as skipped."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if exitstatus == 0 and reporter.stats.get("skipped"):
        session.exitstatus = SKIPPED
