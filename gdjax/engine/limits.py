"""Refusing work that cannot fit, before it starts."""

from gdjax.errors import Error


def in_bytes(size: float) -> str:
    for power, unit in (12, "TB"), (9, "GB"), (6, "MB"):
        if size >= 10**power:
            return f"{size / 10**power:,.1f} {unit}"
    return f"{size / 1000:.1f} kB"


def require_memory_for_paths(runs: int, steps: int, size: int, itemsize: int) -> None:
    """Paths are padded to the longest, which has `steps` kept steps."""
    mend = "Record fewer steps (record=10), or use fewer starts."
    require_memory(1.5 * runs * steps * (size + 1) * itemsize, "The paths", mend, "record")


def require_memory(size: float, what: str, mend: str, key: str) -> None:
    if size < 1 << 28:
        return
    import psutil

    if size > (have := psutil.virtual_memory().total) / 2:
        message = f"{what} would need {in_bytes(size)}, over half of the {in_bytes(have)} here."
        raise Error(f"{message} {mend}", key)
