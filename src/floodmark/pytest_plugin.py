"""The pytest plugin. Every test run loads it, so Floodmark is imported only inside fixtures."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from floodmark.testing import Cluster

TIMELINE_LINES = 200
_FIXTURES = ("floodmark_cluster", "floodmark_session_cluster")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "floodmark(brokers=3, config=None, zookeeper=None): shapes floodmark_cluster"
    )


@pytest.fixture
def floodmark_cluster(request: pytest.FixtureRequest) -> "Iterator[Cluster]":
    """A cluster of real brokers for this test alone. @pytest.mark.floodmark shapes it."""
    from floodmark.testing import Cluster

    marker = request.node.get_closest_marker("floodmark")
    with Cluster(*marker.args, **marker.kwargs) if marker else Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def floodmark_session_cluster() -> "Iterator[Cluster]":
    """Three brokers that tests share. `reset()` empties and heals them."""
    from floodmark.testing import Cluster

    with Cluster() as cluster:
        yield cluster


def pytest_runtest_setup(item: pytest.Item) -> None:
    used = [name for name in _FIXTURES if name in getattr(item, "fixturenames", ())]
    if used == ["floodmark_session_cluster"] and item.get_closest_marker("floodmark"):
        pytest.fail(
            "@pytest.mark.floodmark cannot shape the shared cluster. Use floodmark_cluster.",
            pytrace=False,
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when != "teardown":
        for name in _FIXTURES:
            if cluster := getattr(item, "funcargs", {}).get(name):
                lines = cluster.timeline().splitlines()
                report.sections.append(("Floodmark timeline", "\n".join(lines[-TIMELINE_LINES:])))
    return report
