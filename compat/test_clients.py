"""Nine clients produce, consume in a group, and resume after their coordinator is killed."""

import pytest

from compat.clients import ALL, client_functions
from tests.support.group_clients import check_resuming


@pytest.mark.parametrize("client", ALL)
def test_resuming_after_the_coordinator_is_killed(start_cluster, client):
    check_resuming(start_cluster(), *client_functions(client))
