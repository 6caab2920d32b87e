"""What every kind of result can do: show itself, as text or as a figure, and be saved."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gdjax import storage

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Shown(ABC):
    @abstractmethod
    def to_record(self) -> storage.Record:
        """The contents of `result.json`."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {}

    def to_table(self) -> dict[str, np.ndarray]:
        """The columns of `parameters.csv`."""
        return {}

    def save(self, folder: storage.Folder) -> Path:
        """Write to a new folder, which `gdjax.load` reads back."""
        return storage.save(folder, self.to_record(), self.to_arrays(), self.to_table())

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the figure that suits this result; returns the matplotlib figure."""
        from gdjax.report import figures

        return figures.main_figure(self, ax)

    @np.errstate(all="ignore")  # a failed result holds values at the ends of the floats' range
    def __repr__(self) -> str:
        from gdjax.report import summary_of

        return summary_of(self).text()

    @np.errstate(all="ignore")
    def _repr_html_(self) -> str:
        from gdjax.report import page, summary_of

        return page.fragment(summary_of(self))
