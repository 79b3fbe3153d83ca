"""A supervised broker: `python -m floodmark.local.child PROPERTIES LIFELINE_DESCRIPTOR`.

If the broker fails, the last thing on the lifeline is the reason.
"""

import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from floodmark.broker.process import run_broker
from floodmark.config.sources import load_broker_config
from floodmark.errors import FloodmarkError


def main(properties: str, descriptor: str) -> None:
    with socket.socket(fileno=int(descriptor)) as lifeline:
        try:
            # The supervisor has put the environment's settings in the file, and shown warnings.
            config = load_broker_config(Path(properties), {}, environ={})
            run_broker(replace(config, warnings=()), lifeline=lifeline)
        except FloodmarkError as error:
            with suppress(OSError):
                lifeline.sendall(str(error).encode(errors="replace"))
            sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
