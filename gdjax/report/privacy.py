"""Reports are passed on, so they name files without the folders that hold them."""

import os
import re

_PATH_START = re.compile(r"(?<![\w/:.)\]])(?:/|[A-Za-z]:[\\/])(?=[^\s/])")
_LONGEST_PATH = 1000


def without_folders(text: str) -> str:
    """Only a folder that exists is taken for one, so a formula's `a /b/c` is left alone."""
    for start in reversed(list(_PATH_START.finditer(text))):
        rest = text[start.end() : start.end() + _LONGEST_PATH].partition("\n")[0]
        ends = (start.end() + mark.end() for mark in re.finditer(r"[\\/]", rest))
        if folders := [end for end in ends if os.path.isdir(text[start.start() : end])]:
            text = text[: start.start()] + text[folders[-1] :]
    return text
