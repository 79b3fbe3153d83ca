"""This helper runs a test's module in a mount namespace, so that its mounts end with it."""

import shutil
import subprocess
import sys

from tests.support.programs import CHECKOUT, require

WITH_OWN_MOUNTS = ("unshare", "--map-root-user", "--mount")


def run_with_own_mounts(module, *arguments):
    works = shutil.which("unshare") and not subprocess.run([*WITH_OWN_MOUNTS, "true"]).returncode
    require("A mount namespace", works, "use Linux, and allow user namespaces")
    command = [*WITH_OWN_MOUNTS, sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, cwd=CHECKOUT, check=True)
