"""`python -m benchmarks [part ...]` prints each part's tables as Markdown."""

import importlib
import os
import platform
import sys
import warnings

import jax

PARTS = (
    "speed",
    "trust",
    "search",
    "constrained",
    "fits",
    "paper",
    "sweeps",
    "matrix",
    "small",
    "first",
)


def main(wanted):
    jax.config.update("jax_enable_x64", True)  # for the peers; gdjax needs no such setting
    warnings.simplefilter("ignore")
    print(
        f"Python {platform.python_version()}, JAX {jax.__version__}, "
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    )
    for name in wanted or PARTS:
        part, _, only = name.partition(".")
        if part not in PARTS:
            sys.exit(f"There is no part {part!r}. Choose from: {', '.join(PARTS)}.")
        for section in importlib.import_module(f"benchmarks.{part}").SECTIONS:
            if only in ("", section.__name__):
                print(f"\n### {part}.{section.__name__}: {section.__doc__.splitlines()[0]}\n")
                section()


if __name__ == "__main__":
    main(sys.argv[1:])
