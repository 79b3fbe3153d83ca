"""A small preloaded C library changes what system calls do in a real process."""

import os
import subprocess
import sys

import pytest

from tests.support.programs import require_program


def environment_preloading(source, folder):
    """Compile the C file, and return an environment in which processes load it first."""
    if sys.platform != "linux":
        pytest.skip("LD_PRELOAD needs Linux")
    library = folder / f"{source.stem}.so"
    compiler = [require_program("cc"), "-D_GNU_SOURCE", "-shared", "-fPIC"]
    subprocess.run([*compiler, "-o", library, source, "-ldl"], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}
