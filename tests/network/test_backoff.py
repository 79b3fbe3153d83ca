from floodmark.network.backoff import Backoff


def test_delays_double_up_to_the_maximum():
    backoff = Backoff(10, 50)
    assert [backoff.next_ms() for _ in range(5)] == [10, 20, 40, 50, 50]
    assert backoff.delay_ms == 50


def test_a_reset_starts_from_the_first_delay():
    backoff = Backoff(10, 50)
    backoff.next_ms()
    backoff.next_ms()
    backoff.reset()
    assert backoff.delay_ms == 0
    assert backoff.next_ms() == 10
