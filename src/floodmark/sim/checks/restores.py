"""Check restored metadata against what the store held just before it was lost."""

from floodmark.metadata.image import Image


def _what_must_survive(image: Image) -> dict[str, object]:
    """Leaders and ISRs are left out, because every partition has an election after a restore."""
    return {
        "topics": {t.id: (t.name, t.config) for t in image.topics.values()},
        "replicas": {
            (t.id, i): (state.replicas, state.reassignment) for t, i, state in image.partitions()
        },
        "deletions": {(t.id, i): state.deletion for t, i, state in image.partitions()},
        "defaults": (image.published_defaults, image.dynamic_defaults),
        "drained brokers": image.drained,
        "throttles": image.throttles,
        "users": image.access.users,
        "ledger": image.ledger.losses,
    }


def first_difference(lost: Image, restored: Image) -> str:
    had, has = _what_must_survive(lost), _what_must_survive(restored)
    differing = (name for name in had if had[name] != has[name])
    return next((f"the restored {name} are {has[name]}, not {had[name]}" for name in differing), "")
