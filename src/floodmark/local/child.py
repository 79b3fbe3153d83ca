"""A supervised broker: `python -m floodmark.local.child LIFELINE_DESCRIPTOR`.

Its settings come as JSON on standard input, since loading the reader of properties files would add
a fifth to its start. If the broker fails, the last thing on the lifeline is the reason.
"""

import json
import socket
import sys
from contextlib import suppress
from dataclasses import replace

from floodmark.broker.process import run_broker
from floodmark.config.broker import BrokerConfig
from floodmark.errors import FloodmarkError


def main(descriptor: str) -> None:
    with socket.socket(fileno=int(descriptor)) as lifeline:
        try:
            config = BrokerConfig.parse(json.load(sys.stdin))
            # The supervisor has shown the warnings, once for all brokers.
            run_broker(replace(config, warnings=()), lifeline=lifeline)
        except FloodmarkError as error:
            with suppress(OSError):
                lifeline.sendall(str(error).encode(errors="replace"))
            sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
