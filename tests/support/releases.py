"""Upgrade tests take earlier releases of Floodmark from this repository's history."""

import io
import subprocess
import sys
import tarfile

from tests.support.programs import CHECKOUT, require, require_program

METADATA_FORMAT_2 = "6e050a4"


def released_command(commit, folder):
    """Return the `floodmark` command of that commit, run on the libraries installed now."""
    command = [require_program("git"), "archive", commit, "src"]
    archive = subprocess.run(command, cwd=CHECKOUT, capture_output=True)
    require(f"Commit {commit}", not archive.returncode, "use a clone with its whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    caches = ("env", "-u", "PYTHONDONTWRITEBYTECODE")
    return (*caches, f"PYTHONPATH={folder / 'src'}", sys.executable, "-m", "floodmark")
