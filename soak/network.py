"""Each host gets a network namespace, and a bridge in another namespace joins them.

This needs root. Nothing is added to the machine's own network, and no host has a route out.
"""

import os
import subprocess
from contextlib import ExitStack

SUBNET = "10.77.0"


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class NamespaceNetwork:
    def __init__(self, hosts):
        self.addresses = {host: f"{SUBNET}.{number}" for number, host in enumerate(hosts, start=1)}
        self._prefix = f"floodmark-soak-{os.getpid()}"
        self._made = ExitStack()

    def __enter__(self):
        with ExitStack() as made:
            switch = self._add_namespace(made, "switch")
            _ip("-n", switch, "link", "add", "name", "br0", "up", "type", "bridge")
            for number, (host, address) in enumerate(self.addresses.items()):
                space, port = self._add_namespace(made, host), f"port{number}"
                peer = ("peer", "name", "eth0", "netns", space)
                _ip("-n", switch, "link", "add", "name", port, "type", "veth", *peer)
                _ip("-n", switch, "link", "set", port, "master", "br0", "up")
                _ip("-n", space, "address", "add", f"{address}/24", "dev", "eth0")
                for link in ("lo", "eth0"):
                    _ip("-n", space, "link", "set", link, "up")
            self._made = made.pop_all()
        return self

    def __exit__(self, *_):
        self._made.close()

    def _add_namespace(self, made, name):
        space = f"{self._prefix}-{name}"
        _ip("netns", "add", space)
        made.callback(_ip, "netns", "delete", space)
        return space

    def on(self, host, *command):
        return ["ip", "netns", "exec", f"{self._prefix}-{host}", *map(str, command)]

    def block(self, host, senders):
        """Make `host` drop the packets of `senders`, and of no other host."""
        sources = ", ".join(self.addresses[sender] for sender in senders)
        rule = f"ip saddr {{ {sources} }} drop;" if senders else ""
        chain = f"chain input {{ type filter hook input priority 0; {rule} }}"
        rules = f"flush ruleset\ntable ip soak {{\n{chain}\n}}\n"
        subprocess.run(self.on(host, "nft", "-f", "-"), input=rules, text=True, check=True)
