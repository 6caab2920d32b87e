"""The exceptions, and the wording that their messages share."""

import difflib
from collections.abc import Iterable


class Error(ValueError):
    """Wrong input. The message names the cause and the mend; `key` is the argument at fault."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


def refuse_units(value: object, name: str, key: str) -> None:
    """NumPy would drop a quantity's units in silence, and so take millivolts for volts."""
    kinds = f"{type(value).__name__} {type(getattr(value, 'dtype', None)).__name__}"
    if any(word in kinds for word in ("Quantity", "unyt_", "PintType")):
        cause = f"{name} has units, which gdjax does not convert."
        mend = "Pass plain numbers in units that agree, as in value.to('V').magnitude."
        raise Error(f"{cause} {mend}", key)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists them."""
    names = list(known)
    folded = {candidate.casefold(): candidate for candidate in names}
    typed = str(name).casefold()[:100]
    nearest = difflib.get_close_matches(typed, folded, n=5)
    nearest.sort(key=lambda match: sorted(match) != sorted(typed))  # swapped letters come first
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    if not names:
        return "There are none."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
