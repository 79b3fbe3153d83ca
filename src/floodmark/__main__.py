"""The `floodmark` program."""

import signal


def run() -> None:
    # A KeyboardInterrupt in the middle of an import prints a traceback, or is even swallowed. So
    # Ctrl-C simply ends the process until the command is loaded and `main` restores the handler.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from floodmark.cli.main import main

    main(prog_name="floodmark")


if __name__ == "__main__":
    run()
