"""The deliberate differences, by their titles in docs/compatibility.md.

Each is given the path of a field, our value, Kafka's value and the request.
"""

from floodmark.protocol.batch import read_header


def _is_idempotent(request):
    return read_header(request.topic_data[0].partition_data[0].records).producer_id >= 0


KNOWN = {
    "Fewer APIs": lambda path, ours, theirs, _: (
        path == "ApiVersions.api_keys" and set(ours) < set(theirs)
    ),
    "Fewer features": lambda path, *_: path.startswith("ApiVersions.") and "features" in path,
    "Source of min.insync.replicas": lambda path, ours, theirs, _: (
        (path.endswith("[min.insync.replicas].config_source") and (ours, theirs) == (4, 3))
        or (
            path == "DescribeConfigs.results[].configs" and theirs == [*ours, "min.insync.replicas"]
        )
    ),
    "Detail of a refused batch": lambda path, ours, *_: (
        path.startswith("Produce.")
        and (path.rpartition(".")[2], ours) in (("record_errors", []), ("log_start_offset", -1))
    ),
    "Time in the reply to a retry": lambda path, ours, _, request: (
        path.endswith(".log_append_time_ms") and not ours and _is_idempotent(request)
    ),
    "A refused first member": lambda path, ours, theirs, _: (
        path.startswith("DescribeGroups.groups[refused_members")
        and (ours, theirs) in (("Dead", "Empty"), (69, 0))
    ),
}
