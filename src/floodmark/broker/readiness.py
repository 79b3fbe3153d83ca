"""Whether a broker is fit to be given clients, as /ready reports it."""

from floodmark.broker.broker import Broker


def why_not_ready(broker: Broker) -> str:
    """Return the reason to keep clients away, or an empty string if the broker is ready."""
    if broker.session.is_stopping:
        return "it is stopping"
    if not broker.takes_requests.is_set():
        return "it is starting"
    if (registration := broker.lifecycle.registration) and registration.fenced:
        return f"it is fenced: {registration.fenced}"
    if any(not each.space.is_full for each in broker.log_dirs.usable()):
        return ""
    return broker.log_dirs.describe_full() or "its disks are full"
