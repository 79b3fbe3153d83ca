"""Runs atheris on each property in turn, with the C extensions under sanitizers. Needs clang."""

import argparse
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import atheris

from tests.support.programs import CHECKOUT, require_program

HOME = CHECKOUT / ".cache" / "fuzz"
SOURCES = sorted(CHECKOUT.glob("src/floodmark/protocol/_*.c"))
NAMES = ("codec", "batch", "recovery")


def fuzz(name, seconds):
    with atheris.instrument_imports(include=["floodmark"]):
        import floodmark.protocol

        floodmark.protocol.__path__.insert(0, str(HOME))
        from floodmark.protocol import _codec, _scan, python_codec
        from tests.fuzz import properties
    assert Path(_scan.__file__).parent == Path(_codec.__file__).parent == HOME
    if name == "codec":  # Readers are compiled on first use, which no import hook sees.
        for api, kind, version in properties.MESSAGES:
            atheris.instrument_func(
                python_codec.reader_for(kind, version, version >= api.flexible_since)
            )
    holds, samples = properties.PROPERTIES[name]
    (corpus := HOME / name).mkdir(exist_ok=True)
    for number, sample in enumerate(samples()):
        (corpus / f"sample-{number}").write_bytes(sample)
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={HOME}/{name}-", "-timeout=20"]
    atheris.Setup(
        [name, *options, "-max_len=4096", "-verbosity=0", "-print_final_stats=1", str(corpus)],
        holds,
    )
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=" or ".join(NAMES))
    parser.add_argument("--minutes", type=float, default=10, help="for each")
    options = parser.parse_args()
    runtime = str(Path(atheris.path(), "asan_with_fuzzer.so"))
    if os.environ.get("LD_PRELOAD") == runtime:
        fuzz(*options.names, max(round(options.minutes * 60), 1))
    HOME.mkdir(parents=True, exist_ok=True)
    checks = ["-fsanitize=address,undefined,fuzzer-no-link", "-fsanitize-trap=undefined"]
    headers = sysconfig.get_path("include")
    build = [require_program("clang"), "-O1", "-g", "-shared", "-fPIC", "-I", headers, *checks]
    build.append("-DPy_LIMITED_API=0x030B0000")
    for source in SOURCES:
        subprocess.run([*build, source, "-o", HOME / f"{source.stem}.abi3.so"], check=True)
    sanitized = {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    for name in options.names:
        print(f"Fuzzing {name}. An input that breaks it is saved in {HOME}.", flush=True)
        command = [sys.executable, "-m", "tests.fuzz", name, f"--minutes={options.minutes}"]
        if subprocess.run(command, env=os.environ | sanitized).returncode:
            sys.exit(1)


if __name__ == "__main__":
    main()
