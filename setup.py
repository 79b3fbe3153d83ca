"""Builds the C extensions. Everything else is in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            ".".join(source.with_suffix("").parts[1:]),
            [source.as_posix()],
            depends=[header.as_posix() for header in sorted(source.parent.glob("*.h"))],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            optional=True,  # Without a compiler, its twin in Python takes over.
        )
        for source in sorted(Path("src").glob("floodmark/*/_*.c"))
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
