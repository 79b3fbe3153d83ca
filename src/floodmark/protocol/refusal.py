"""Builds the error response to a request of any API, like Kafka's `getErrorResponse`."""

from functools import cache
from typing import get_args, get_type_hints

from msgspec import Struct, structs

from floodmark.protocol.schema import Resp

# Requests and responses have different names for the same thing.
_SYNONYMS = (
    ("name", "topic", "topic_name"),
    ("partition_index", "partition", "index", "partition_id"),
    ("topic_id",),
    ("group_id",),
    ("key",),
    ("transactional_id",),
    ("member_id",),
    ("producer_id",),
    ("user", "name"),
    ("resource_type",),
    ("resource_name",),
)
_fields = cache(get_type_hints)


def refusal(shape: type[Resp], asked: object, code: int) -> Resp:
    """Return a response with the error `code` for each topic, partition or group in `asked`."""
    values: dict[str, object] = {}
    given = structs.asdict(asked) if isinstance(asked, Struct) else {}
    for name, kind in _fields(shape).items():
        synonyms = next((names for names in _SYNONYMS if name in names), ())
        lists = (each for each in (given.get(name), *given.values()) if isinstance(each, list))
        items: list[object] = next(filter(None, lists), [])
        if name.endswith("error_code"):
            values[name] = code
        elif name == "error_codes":
            values[name] = [code] * len(items)
        elif name == "high_watermark":
            values[name] = -1  # librdkafka would take 0 for the end of the log, and no error.
        elif (inner := _item_shape(kind)) and can_fail(inner):
            values[name] = [refusal(inner, each, code) for each in items]
        elif known := [given[each] for each in synonyms if given.get(each) is not None]:
            values[name] = known[0]
        elif synonyms and not given and type(asked) in (kind, *get_args(kind)):
            values[name], asked = asked, None  # The request has a plain list of names or numbers.
    return shape(**values)


@cache
def can_fail(shape: type[Struct]) -> bool:
    return any(
        name.endswith(("error_code", "error_codes"))
        or ((inner := _item_shape(kind)) and can_fail(inner))
        for name, kind in _fields(shape).items()
    )


def _item_shape(kind: object) -> type[Struct] | None:
    items = get_args(kind) if getattr(kind, "__origin__", None) is list else ()
    return next((i for i in items if isinstance(i, type) and issubclass(i, Struct)), None)
