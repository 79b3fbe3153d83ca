from floodmark.metadata.deleted_topics import MAX_REMEMBERED, MIN_REMEMBERED, DeletedTopics

BROKERS = (1, 2)


def deleted(count):
    topics = DeletedTopics((), {})
    for number in range(count):
        topics.add(number.to_bytes(16), BROKERS)
    return topics


def test_an_id_is_kept_until_every_broker_has_confirmed_it():
    topics = deleted(3000)
    topics.confirm(1, (2999).to_bytes(16), BROKERS)
    assert len(topics) == 3000
    topics.confirm(2, (499).to_bytes(16), BROKERS)
    topics.add(b"newest", BROKERS)
    assert next(iter(topics.ids)) == (500).to_bytes(16)
    topics.confirm(2, b"newest", BROKERS)
    assert len(topics) == MIN_REMEMBERED


def test_a_broker_that_never_returns_cannot_make_the_list_grow_without_bound():
    assert len(deleted(MAX_REMEMBERED + 5)) == MAX_REMEMBERED
