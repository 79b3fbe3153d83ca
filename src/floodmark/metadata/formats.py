"""Which metadata format may be written, so that a cluster can be upgraded one broker at a time.

Each broker registers the newest format that it reads. Nothing newer is written until every
registered broker reads it, running or not, since one that is down must be able to come back.
A broker of an older format skips fields that it does not know, but stops at an unknown record.
"""

from floodmark.events import name_brokers
from floodmark.metadata.image import Image
from floodmark.metadata.records import MetadataRecord, RaiseFormat
from floodmark.protocol.errors import ApiError, ErrorCode


def require_format(image: Image, needed: int, what: str) -> None:
    """Refuse a change that some broker could not read. `what` is the subject of the message."""
    if image.format < needed:
        behind = sorted(id for id, info in image.brokers.items() if info.reads_format < needed)
        raise ApiError(
            ErrorCode.POLICY_VIOLATION,
            f"{what} needs metadata format {needed}, which {name_brokers(behind)} cannot read. "
            "Restart each with this release, or forget one that is gone for good.",
        )


def raise_format(image: Image) -> list[MetadataRecord]:
    """Record that all brokers read a newer format.

    A snapshot by an older broker leaves out what the others registered, so a broker that started
    from such a snapshot would otherwise not know.
    """
    return [RaiseFormat()] if image.format > image.written_format else []
