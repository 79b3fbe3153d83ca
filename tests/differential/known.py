"""The deliberate differences, by their titles in docs/compatibility.md.

Each is given the path of a field, our value, Kafka's value and the request.
"""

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
    "A refused first member": lambda path, ours, theirs, _: (
        path.startswith("DescribeGroups.groups[refused_members")
        and (ours, theirs) in (("Dead", "Empty"), (69, 0))
    ),
}
