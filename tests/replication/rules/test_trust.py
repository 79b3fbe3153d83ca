import pytest

from floodmark.replication.rules.trust import Trust, TrustEvent, after, trust_in
from tests.support.partitions import partition

# Brokers 1 to 5 have one level each, in the order of `Trust`.
STATE = partition("12345", isr="1", elr="2", last_known_elr="34", possibly_lost_data="4")
LEVELS = dict(zip("IELPU", Trust, strict=True))
LEADS_TO = {
    TrustEvent.JOINED_ISR: "IIIII",
    TrustEvent.LEFT_ISR: "EELPU",
    TrustEvent.MIN_ISR_MET: "IUUUU",
    TrustEvent.UNCLEAN_SHUTDOWN: "ILLPU",
    TrustEvent.LOST_DATA: "IPPPU",
    TrustEvent.UNCLEAN_ELECTION: "IUUUU",
    TrustEvent.REMOVED: "UUUUU",
}


@pytest.mark.parametrize("event", TrustEvent)
def test_every_event_at_every_level(event):
    new = after(STATE, event, *STATE.replicas)
    assert [trust_in(new, b) for b in STATE.replicas] == [LEVELS[x] for x in LEADS_TO[event]]
    listed = new.isr + new.elr + new.last_known_elr
    assert len(listed) == len(set(listed))
    assert set(new.possibly_lost_data) <= set(new.last_known_elr)
