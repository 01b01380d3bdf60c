import pytest

from harness import BUILD, Cluster


@pytest.fixture(autouse=True)
def needs_the_compiler():
    if not (BUILD / "mpipmem-ipv").exists():
        pytest.skip("mpipmem-ipv was not built")


@pytest.fixture(scope="module")
def workshop():
    """A directory for programs that several cases share."""
    with Cluster() as made:
        yield made
