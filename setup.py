"""Builds the one C extension. Everything else is in pyproject.toml."""

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "floodmark.protocol._scan",
            ["src/floodmark/protocol/_scan.c"],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            py_limited_api=True,
            optional=True,  # Without a compiler, its twin in Python takes over.
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
