"""The base class of hand and palm data sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tfedge.io.camera import Camera
from tfedge.io.files import PathLike

DataSourceT = TypeVar("DataSourceT", bound="DataSource")


@dataclass(frozen=True)
class DataSource:
    """A data set directory and the options for reading it.

    Attributes:
        directory: The root of the data set.
        only: Names of the subsets to include; `*` is a wildcard.
        camera, depth_unit_mm: For depth images. They override the data set's own values.
    """

    directory: PathLike
    only: Sequence[str] = ()
    camera: Camera | None = None
    depth_unit_mm: float | None = None

    @classmethod
    def from_argument(cls: type[DataSourceT], data: DataSourceT | PathLike) -> DataSourceT:
        """Return `data` if it is a `DataSource`, or else a source for the whole directory at that path."""
        return data if isinstance(data, DataSource) else cls(data)

    @property
    def is_simulator(self) -> bool:
        """Whether `directory` is the name "simulated", and no such path exists."""
        return str(self.directory) == "simulated" and not Path(self.directory).exists()
