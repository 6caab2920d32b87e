"""Where a file's tables lie: each is a block of like rows, under one of a few possible headers."""

import collections
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from gdjax.errors import Error
from gdjax.tables.lines import EMPTY, NUMBER, TEXT, Lines, Row
from gdjax.tables.stretches import VALUE_LIKE, find_stretches

_MOST_ABOVE = 20  # rows above a block that could be its header
_MISTYPED = re.compile(rf"{VALUE_LIKE.pattern}|[-+.]?\d\S*", re.I)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-=]*|%|°.?|(1|\w+)/\S+|a\.?u\.?|arb.*|(?i:units?|counts?|deg\w*|(sec|second"
    r"|min|minute|hr|hour|day|year|volt|amp|ohm|meter|metre)s?)|[pnuµμmckMG]?(s|m|g|l|L|M|V|A|W|J"
    r"|N|K|C|F|Hz|Pa|eV|mol|bar|rad|Ω|Ohm)(\^?-?[\d²³])?|h|dBm?|ppm|rpm|cps|psi|USD|EUR|[$€£]"
)

# How likely a row is to be the header, where the wanted names do not decide.
_TITLE, _SETTING, NO_HEADER, _ODD_NAMES, _COMMENTED, _SHORT, _NAMES = 0, 1, 2, 3, 5, 8, 9


def default_names(count: int) -> list[str]:
    return ["x", "y"] if count == 2 else [f"column{at + 1}" for at in range(count)]


def _lead_up_to(cells: list[str], below: list[list[str]]) -> bool:
    """Whether each column, continued upwards, meets `cells`, as a decay from (0, 1) does."""
    try:
        top, first, second, third = np.char.replace([cells, *below[:3]], ",", ".").astype(float)
    except ValueError:
        return False
    return bool((np.abs(3 * (first - second) + third - top) < 0.3 * np.abs(first - second)).all())


class Header(NamedTuple):
    line: int  # where there is none, the line above the data
    row: Row | None
    plausible: int


@dataclass(frozen=True)
class Block:
    lines: Lines
    solid: np.ndarray  # the lines that have a value wherever a typical one has
    typical: Row
    floor: int  # the last line of the table before it
    end: int  # the first line past it

    @property
    def labelled(self) -> bool:
        return self.typical.kinds[0] == TEXT

    def _fits(self, row: Row) -> bool:
        """Whether `row` has a name for each column of values. An index needs none."""
        width, values = len(self.typical.cells), self.typical.values
        if self.lines.separator == " " or row.comment:
            return len(row.cells) == width
        margin = next(at for at, cell in enumerate(self.typical.cells) if cell)
        named = all(at == margin or any(row.cells[at : at + 1]) for at in values)
        return named and (len(row.cells) > margin + 1 or width == margin + 1)

    def _is_data_with_gaps(self, row: Row) -> bool:
        """Whether each cell is empty or like a typical one, as where a column begins late."""
        pairs = zip_longest(row.kinds, self.typical.kinds, fillvalue=EMPTY)
        return bool(row.values) and all(EMPTY in pair or pair[0] == pair[1] for pair in pairs)

    def _is_damaged_data(self, row: Row) -> bool:
        """Whether a row with no value, under a header, is more likely data than units."""
        filled = [cell for cell in row.cells if cell]
        if len(filled) < 2 or all(map(_UNIT.fullmatch, filled)) or not self._fits(row):
            return False
        return (
            (self.labelled and bool(row.cells[0]) and not any(map(_UNIT.fullmatch, filled)))
            or len(set(filled)) == 1
            or any(map(VALUE_LIKE.fullmatch, filled))
        )

    def _is_numbering(self, line: int) -> bool:
        """Whether it is the header 0, 1, ... of pandas, which writes every float with a point."""
        cells = self.lines.row(line).cells
        index = cells[:1] == [""]
        if cells[index:] != list(map(str, range(max(2, len(self.typical.cells) - index)))):
            return False
        below = [self.lines.row(at).cells for at in self.solid[self.solid > line][:_MOST_ABOVE]]
        pointed = [c for c in zip(*below, strict=False) if all(re.search("[.,e]", v) for v in c)]
        whole = any(value.endswith((".0", ",0")) for column in pointed for value in column)
        return index or ((whole or len(pointed) == len(cells)) and not _lead_up_to(cells, below))

    def _is_quoted_alone(self, line: int) -> bool:
        """Whether it is a header of numbers, which its quotes tell from the rows below."""
        quotes = [self.lines.texts[at].count(b'"') for at in self.solid[:_MOST_ABOVE]]
        alone = quotes[0] == 2 * len(self.typical.cells) and len(quotes) > 2 and not any(quotes[1:])
        return alone and "," not in "".join(self.lines.row(line).cells)

    def headers(self) -> list[Header]:
        """The rows that could name its columns, nearest first, and the reading with no header."""
        lines, first = self.lines, int(self.solid[0])
        for line in range(max(first - 1, self.floor + 1), first + 1):
            if self._is_numbering(line):
                row = lines.row(line)
                index = [""] * (not row.cells[0])
                plain = row._replace(cells=index + default_names(len(row.cells) - len(index)))
                return [Header(line, plain, _ODD_NAMES), Header(line, row, _SETTING)]
        if self._is_quoted_alone(first):
            return [Header(first, lines.row(first), _NAMES)]
        above: list[tuple[int, Row]] = []
        for line in range(first - 1, self.floor, -1):
            if (row := lines.row(line)).cells and len(above) < _MOST_ABOVE:
                above.append((line, row.uncommented(lines.separator) if row.comment else row))
        found, top, apart = [], first, False
        titled = not all(row.comment or self._is_data_with_gaps(row) for _, row in above)
        for line, row in above:
            # Under a title, a row that ends early is more likely a setting.
            wide = len(row.cells) >= len(self.typical.cells) or not titled
            gapped = wide and row.span == self.typical.span and self._is_data_with_gaps(row)
            if not row.values and TEXT in row.kinds:
                found.append(Header(line, row, self._plausibility(row, apart)))
            elif not row.comment and top - line == 1 and gapped and not self._fits(row):
                top = line
            elif not row.comment and self._leads(row) and top - line == 1 and self._fits(row):
                top = line
                if TEXT in row.kinds:  # as in 2020,signal
                    found.append(Header(line, row, _TITLE))
            elif not row.comment and row.values:
                if self._fits(row) and TEXT in row.kinds and not row.cells[0].endswith((":", "=")):
                    names = len(row.cells) > 2 and not apart  # as in x,y,2020
                    found.append(Header(line, row, _ODD_NAMES if names else _SETTING))
                apart = apart or not self._leads(row)
        return [*found, Header(top - 1, None, NO_HEADER)]

    def _plausibility(self, row: Row, apart: bool) -> int:
        width, spaced = len(self.typical.cells), self.lines.separator == " "
        units = all(map(_UNIT.fullmatch, row.cells))  # they give way to names above them
        if row.comment:
            return _COMMENTED - units if self._fits(row) else _TITLE
        if apart or row.cells[0].endswith((":", "=")):
            return _SETTING
        if self._fits(row):
            return _NAMES - 2 * (units or self._is_damaged_data(row))
        if 1 < len(row.cells) == width - 1:
            return _SHORT - 2 * units  # R names no row labels
        # One word over "1,5" may name a column with decimal commas, so it is not taken for a title.
        pairs = self.lines.separator == "," and width == 2
        pairs = pairs and all(
            "".join(self.lines.row(at).cells).lstrip("-").isdigit() for at in self.solid[:50]
        )
        pairs = pairs and not re.search(r"\s\w|:", row.cells[0])
        return _ODD_NAMES if pairs or (len(row.cells) > 1 and not spaced) else _TITLE

    def _leads(self, row: Row) -> bool:
        """Whether a row begins as the data do, and so is data however damaged the rest is."""
        at = min(self.typical.values)
        return row.kinds[at : at + 1] in (self.typical.kinds[at], EMPTY) and (
            self.labelled or TEXT not in row.kinds[:at]
        )

    def _has_values_in(self, row: Row, used: Collection[int]) -> bool:
        """Whether a row is data as far as the `used` columns go, be it with a mistyped number."""
        sound = (
            row.kinds[at : at + 1] != TEXT or _MISTYPED.fullmatch(row.cells[at])
            for at in self.typical.values.intersection(used)
        )
        return bool(row.values) and len(row.cells) >= len(self.typical.cells) and all(sound)

    def data(self, header: Header, used: Collection[int]) -> np.ndarray:
        """The lines of its rows, under this header, for a fit of the `used` columns."""
        lines, first, last = self.lines, int(self.solid[0]), int(self.solid[-1])
        for line in range(header.line + 1, first):
            row = lines.row(line)
            if row.cells and not row.comment:
                gaps = TEXT not in row.kinds or self._is_data_with_gaps(row)
                if gaps or (row.values and self._fits(row)) or self._is_damaged_data(row):
                    first = min(first, line)
            elif self._is_label(row):
                first = min(first, line)
        for line in range(last + 1, self.end):
            row = lines.row(line)
            goes_on = self._leads(row) or (line == last + 1 and self._has_values_in(row, used))
            if self._is_label(row) or (not row.comment and row.cells and goes_on):
                last = line
        kept = lines.flags(
            bool(row.cells) and (not row.comment or self._is_label(row)) for row in lines.forms
        )
        first = max(first, header.line + 1)
        return first + np.flatnonzero(kept[first : last + 1])

    def _is_label(self, row: Row) -> bool:
        return self.labelled and row.is_numbered and len(row.cells) == len(self.typical.cells)


def find_blocks(lines: Lines) -> list[Block]:
    stretches, blocks, floor = list(find_stretches(lines)), [], -1
    ends = [*(int(own[0]) for own in stretches[1:]), len(lines.texts)]
    for own, end in zip(stretches, ends, strict=False):
        forms, counts = np.unique(lines.form[own], return_counts=True)
        votes: collections.Counter[tuple[frozenset[int], int]] = collections.Counter()
        for form, count in zip(forms, counts.tolist(), strict=True):
            votes[lines.forms[form].values, len(lines.forms[form].cells)] += count
        # A list of settings can outnumber a short table, but it has fewer values in a row.
        best = max(votes, key=lambda key: (votes[key] * len(key[0]) ** 2, key[1]))
        rows = [lines.forms[form] for form in forms]
        like = (row for row in rows if (row.values, len(row.cells)) == best)
        typical = min(like, key=lambda row: row.kinds.count(EMPTY))
        solid = own[np.isin(lines.form[own], forms[[row.values >= best[0] for row in rows]])]
        blocks.append(Block(lines, solid, typical, floor, end))
        floor = int(solid[-1]) if len(solid) > 1 and len(best[0]) > 1 else floor
    if not any(NUMBER in block.typical.kinds for block in blocks):
        if not (filled := np.flatnonzero(lines.flags(bool(r.cells) for r in lines.forms))).size:
            raise Error("it is empty.")
        last = int(filled[-1])
        raise Error(
            f"no row of numbers was found; row {last + 1} has {lines.row(last).cells[0][:60]!r}. "
            "Cells should be bare numbers, without units."
        )
    return blocks
