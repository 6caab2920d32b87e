"""A sweep on disk: its outline, then a file for each finished block of cells, each atomic."""

import contextlib
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from gdjax import storage
from gdjax.engine.hardware import in_bytes
from gdjax.errors import Error
from gdjax.experiment.identity import difference
from gdjax.experiment.job import Piece
from gdjax.storage import Record

OUTLINE, _PIECES, _LOCK = "sweep.json", "pieces", ".lock"
SUMMARY = ("place", "error", "rows.")


class SweepFolder:
    def __init__(self, path: storage.Folder | None) -> None:
        """With no path, a temporary folder that lasts as long as this object."""
        self.temporary = path is None
        folder = tempfile.mkdtemp(prefix="gdjax-") if path is None else path
        self.path = Path(folder).expanduser().absolute()
        if self.temporary:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __reduce__(self) -> tuple[object, ...]:
        """A temporary folder ends with this object, so its pieces go along."""
        if not self.temporary:
            return SweepFolder, (self.path,)
        files = [self.path / OUTLINE, *self.pieces()]
        return _refilled, ({str(file.relative_to(self.path)): file.read_bytes() for file in files},)

    def require_room(self, size: float) -> None:
        existing = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        free = shutil.disk_usage(existing).free + sum(file.stat().st_size for file in self.pieces())
        if size > free:
            raise Error(
                f"The sweep would write {in_bytes(size)}, and {existing} has {in_bytes(free)} free."
                " Use fewer cells or starts, record less, or choose another folder with out.",
                "out",
            )

    @contextlib.contextmanager
    def opened(self, outline: Record) -> Iterator[None]:
        """Hold the folder for writing: a new one, or one that this same sweep has begun."""
        import filelock

        leftovers = (_LOCK, OUTLINE + storage.UNFINISHED)
        if not (self.path / OUTLINE).exists():
            storage.require_unused(self.path, leftovers)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
        except filelock.Timeout:
            cause = f"Another process is writing to {self.path}."
            raise Error(f"{cause} Wait, or choose another folder.", "out") from None
        except OSError as failure:
            raise Error(f"Cannot write to {self.path}: {failure.strerror}.", "out") from None
        with held:
            if not (self.path / OUTLINE).exists():
                storage.write_text(self.path / OUTLINE, storage.to_json(outline))
            elif changed := difference(
                self.outline()["identity"], storage.plain(outline["identity"])
            ):
                cause = f"{self.path} holds a different sweep: {changed}."
                raise Error(f"{cause} Choose another folder, or remove that one.", "out")
            files = (self.path / _PIECES).glob("*.npz*")  # drafts too
            for damaged in set(files) - set(self.pieces()):
                damaged.unlink()
            yield

    def outline(self) -> Record:
        return storage.read_record(self.path / OUTLINE)

    def pieces(self) -> list[Path]:
        """The whole ones. One that was cut short, as by a failed copy, counts as not yet run."""
        return sorted(filter(zipfile.is_zipfile, (self.path / _PIECES).glob("*.npz")))

    def piece_path(self, place: np.ndarray) -> Path:
        return self.path / _PIECES / f"{place[0]:06}-{place[1]:08}.npz"

    def write(self, piece: Piece) -> None:
        storage.write_arrays(self.piece_path(piece["place"]), piece, durable=not self.temporary)

    def summaries(self) -> list[Piece]:
        """Each piece without its runs."""
        return [storage.read_arrays(path, SUMMARY) for path in self.pieces()]

    def copy_to(self, other: "SweepFolder") -> None:
        storage.require_unused(other.path)
        with other.opened(self.outline()):
            for path in self.pieces():
                with storage.atomic(other.path / _PIECES / path.name) as target:
                    target.write(path.read_bytes())


def _refilled(files: Mapping[str, bytes]) -> SweepFolder:
    folder = SweepFolder(None)
    for name, content in files.items():
        with storage.atomic(folder.path / name, durable=False) as file:
            file.write(content)
    return folder
