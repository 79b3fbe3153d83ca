from floodmark.tools.verify.history import History, foreign_number
from floodmark.tools.verify.relay_history import RelayHistory, RelayVerdict


def judge(acknowledged, final, *, seen=(), log_start=0):
    """`acknowledged` maps numbers to offsets; `final` lists the numbers from `log_start` on."""
    history = History(0)
    for number, offset in acknowledged.items():
        history.acknowledge(number, offset)
    for number, offset in seen:
        history.observe(number, offset)
    for offset, number in enumerate(final, start=log_start):
        history.read_back(number, offset)
    _, anomalies = history.judge(log_start=log_start, log_end=log_start + len(final))
    return [(each.kind, each.first_offset, each.last_offset) for each in anomalies]


def test_records_of_other_producers_are_no_anomaly():
    assert (
        judge(
            {0: 0, 1: 2},
            [0, foreign_number(7), 1, foreign_number(7)],
            seen=[(foreign_number(7), 1)],
        )
        == []
    )


def test_a_write_of_unknown_outcome_may_be_missing_or_late():
    assert judge({0: 0, 3: 1}, [0, 3, 1]) == []


def test_retention_is_no_loss():
    assert judge({0: 0, 1: 1}, [1], log_start=1) == []


def test_a_diverged_log_loses_records():
    found = judge({0: 0, 1: 1, 2: 2, 3: 3, 4: 1}, [0, 4])
    assert found == [("lost", 1, 3), ("divergent", 1, 1)]


def test_a_duplicated_record():
    assert judge({0: 0, 1: 2}, [0, 0, 1]) == [("duplicated", 1, 1)]


def test_records_in_the_wrong_order():
    assert judge({0: 1, 1: 0}, [1, 0]) == [("reordered", 1, 1)]


def test_what_only_a_consumer_saw_is_never_called_lost():
    assert judge({0: 0}, [0, 5], seen=[(1, 1), (2, 2)]) == [("divergent", 1, 1), ("vanished", 2, 2)]


def test_each_fault_of_a_relay_is_counted():
    history = RelayHistory()
    whole, torn, aborted, unknown = (history.begin(2) for _ in range(4))
    for transaction in (whole, torn, unknown):
        history.note_commit(transaction, is_confirmed=transaction != unknown)
    for transaction, number in ((whole, 0), (whole, 1), (torn, 2), (aborted, 1)):
        history.observe(transaction, 0, number)
    assert history.judge((0, number) for number in range(4)) == RelayVerdict(2, 1, 1, 1, 1, 1, 1)
