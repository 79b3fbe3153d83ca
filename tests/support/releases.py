"""Earlier releases of Floodmark, taken from this repository's history."""

import io
import subprocess
import sys
import tarfile

from tests.support.programs import CHECKOUT, require, require_program

METADATA_FORMAT_2 = "6e050a4"


def released_command(commit, folder):
    """The `floodmark` command as it was at that commit, on the libraries that are installed now."""
    command = [require_program("git"), "archive", commit, "src"]
    archive = subprocess.run(command, cwd=CHECKOUT, capture_output=True)
    require(f"Commit {commit}", not archive.returncode, "use a clone with its whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    caches = ("env", "-u", "PYTHONDONTWRITEBYTECODE")
    return (*caches, f"PYTHONPATH={folder / 'src'}", sys.executable, "-m", "floodmark")
