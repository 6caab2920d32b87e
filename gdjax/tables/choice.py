"""Which of a file's blocks is the table, and under which header."""

from collections.abc import Collection
from typing import NamedTuple

from gdjax.errors import Error
from gdjax.tables.blocks import NO_HEADER, Block, Header, default_names, find_blocks
from gdjax.tables.cells import matching_names
from gdjax.tables.lines import Lines

_USUAL_NAMES = {"x", "y", "t"}
_MOST_BLOCKS = 50  # of a file, that are tried for the wanted columns


class Choice(NamedTuple):
    block: Block
    header: Header

    @property
    def names(self) -> list[str]:
        if self.header.row is None:
            return default_names(sum(map(bool, self.block.typical.cells)))
        return self.header.row.cells

    def places(self, names: Collection[str]) -> Collection[int]:
        """The columns with these names; or all, where the names do not settle what is used."""
        found = {match for name in names for match in matching_names(name, self.names)}
        width = len(self.block.typical.cells)
        if len(found) < 2 or len(self.names) != width:
            return range(width)
        return [at for at, name in enumerate(self.names) if name in found]

    def hits(self, names: Collection[str], loosely: bool = True) -> int:
        return sum(bool(matching_names(name, self.names, loosely)) for name in names)


def _length(block: Block) -> int:
    return len(block.solid) * min(len(block.typical.values), 2)


def _headed(block: Block, longest: bool, wanted: Collection[str], usual: set[str]) -> Choice:
    def merit(choice: Choice) -> tuple[int, int, int]:
        _, row, plausible = choice.header
        prose = row is not None and row.comment and not plausible
        exact = choice.hits(usual, loosely=False) if row and plausible else 0
        return 0 if prose else choice.hits(wanted), exact, plausible

    headers = block.headers()
    if not longest or any(header.plausible > NO_HEADER for header in headers):
        headers = [header for header in headers if header.row] or headers
    return max((Choice(block, header) for header in headers), key=merit)


def choose(
    lines: Lines, wanted: Collection[str], likely: Collection[str]
) -> tuple[Choice, list[Block]]:
    """The longest block with the `wanted` columns, or else `likely` ones; and others like it."""
    usual = _USUAL_NAMES.intersection(likely)
    blocks = sorted(find_blocks(lines), key=_length, reverse=True)[:_MOST_BLOCKS]

    def merit(choice: Choice) -> tuple[int, bool, int]:
        named = choice.header.row is not None
        hits = choice.hits(wanted) if named or choice.block is blocks[0] else 0
        return hits, named and choice.hits(usual) > 0, _length(choice.block)

    choices = (_headed(block, block is blocks[0], wanted, usual) for block in blocks)
    best, *others = sorted(choices, key=merit, reverse=True)
    others = [other for other in others if len(other.block.solid) > 1]
    rivals = [other.block for other in others if other.names == best.names]
    if rivals and _length(rivals[0]) == _length(best.block):
        raise Error(
            f"rows {best.block.solid[0] + 1} and {rivals[0].solid[0] + 1} begin two tables with the"
            " same columns. Keep one, or remove what stands between them."
        )
    return best, [block for block, _ in others if block.typical.values >= best.block.typical.values]
