"""Loading palm directories as network input arrays."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from tfedge.errors import InputError, add_error_context
from tfedge.io.data_source import DataSource
from tfedge.io.file_types import POINT_CLOUD_TYPES, get_file_type
from tfedge.io.files import PathLike
from tfedge.palms.acquisition.locator import contains_whole_hand
from tfedge.palms.acquisition.point_cloud.segmenter import segment_capture
from tfedge.palms.acquisition.reader import Capture, PalmReader
from tfedge.palms.embedding.projection import PROJECTIONS, align_points
from tfedge.palms.encoder import load_bundled_acquirer
from tfedge.palms.enrollment.directory_dataset import find_palm_files, is_simulated, read_palm_files
from tfedge.palms.training_files import compute_palm_digests
from tfedge.runtime.runner import InferenceFn
from tfpalm.settings import STORED_POINT_COUNT, PalmConfig

MAX_SAMPLES = 300_000
_CROP_DETECTION_PALM_COUNT = 9
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PalmDataSource(DataSource):
    """A directory with one subdirectory per palm. Set `cropped` if the images are palm crops, not whole hands."""

    cropped: bool = False


@dataclass(frozen=True)
class PalmDataset:
    """A data set in memory: float16 `inputs`, and `labels` that index `names`.

    Attributes:
        digests: Per palm, the digest of its name followed by those of its files.
        failures: The palm name of each file that failed to load or to be acquired.
        fingerprint: A hash of the files and the read options. It excludes `inputs`, whose last bits differ between
            processors.
    """

    inputs: np.ndarray
    labels: np.ndarray
    names: list[str]
    digests: list[list[str]]
    modality: str | None
    simulated: bool
    failures: Sequence[str] = ()
    fingerprint: str = ""
    cropped: bool = False

    @classmethod
    def load_for_training(
        cls, source: PalmDataSource | PathLike, settings: PalmConfig, modality: str | None = None
    ) -> "PalmDataset":
        """Load `source` as the inputs of a network with `settings`.

        Only the feature-map head applies quality checks, which exclude samples without a usable palm.
        """
        source = PalmDataSource.from_argument(source)
        if settings.head != "code":
            palms = cls.load(
                source, partial(prepare_embedding_input, settings), "scan" if settings.takes_points else modality
            )
            return palms._add_fingerprint(
                source, settings.size, settings.takes_points, cropped=palms.modality == "photo"
            )
        acquire = load_bundled_acquirer()
        cropped = source.cropped or _contains_crops(source, acquire.run)
        palms = cls.load(source, lambda capture: acquire(capture, cropped).image[..., None], modality)
        return palms._add_fingerprint(source, "code", cropped, cropped=cropped and palms.modality == "photo")

    @classmethod
    def load(
        cls, source: PalmDataSource, prepare: Callable[[Capture], np.ndarray], modality: str | None = None
    ) -> "PalmDataset":
        """Load every file of `source` through `prepare`.

        All files must be of `modality` or, if that is None, of the first file's modality.
        """
        files = find_palm_files(source.directory, source.only)
        if sum(map(len, files.values())) > MAX_SAMPLES:
            raise InputError(f"{source.directory}: the sample count exceeds the limit of {MAX_SAMPLES:,}")
        reader = PalmReader(modality, source.camera, source.depth_unit_mm)

        def read_sample(path: Path) -> np.ndarray:
            with add_error_context(path):
                capture = reader.read(path)
                reader.modality = capture.modality
                return prepare(capture).astype(np.float16)

        with add_error_context(source.directory):
            arrays, _ = read_palm_files(files, read_sample)
        return cls(
            inputs=np.array([array for group in arrays.values() for array in group]),
            labels=np.repeat(np.arange(len(arrays)), [len(group) for group in arrays.values()]),
            names=list(map(str, arrays)),
            digests=[compute_palm_digests(str(name), files[name]) for name in arrays],
            modality=reader.modality,
            simulated=any(is_simulated(path) for group in files.values() for path in group),
            failures=[str(name) for name in files for _ in files[name][len(arrays.get(name, ())) :]],
        )

    @property
    def failure_count(self) -> int:
        return len(self.failures)

    def _add_fingerprint(self, source: PalmDataSource, *settings: object, cropped: bool) -> "PalmDataset":
        read_options = (
            source.camera and source.camera.geometry,
            source.depth_unit_mm or (source.camera and source.camera.depth_unit_mm),
            *settings,
        )
        fingerprint = hashlib.sha256(repr((self.digests, read_options)).encode()).hexdigest()[:16]
        return replace(self, fingerprint=fingerprint, cropped=cropped)


def load_palms(data: PalmDataSource | PathLike, size: int = 120) -> PalmDataset:
    """Load a palm directory as the inputs of `TMBNet(size)`.

    Args:
        data: A directory with one subdirectory per palm.
        size: The edge length of the images, in pixels.

    Returns:
        The data set, with `inputs` (N, size, size, 1), `labels` and `names`.

    Raises:
        InputError: If `data` has no usable samples, or more than `MAX_SAMPLES`.
    """
    return PalmDataset.load_for_training(data, PalmConfig(size=size, head="softmax"))


def prepare_embedding_input(settings: PalmConfig, capture: Capture) -> np.ndarray:
    """Return the input of a classifier or an embedding: the Basic Projection of `capture`, or its aligned points."""
    capture = segment_capture(capture)
    if not settings.takes_points:
        return PROJECTIONS[capture.modality](capture.values, settings.size)[..., None]
    return np.resize(np.random.default_rng(0).permutation(align_points(capture.values)), (STORED_POINT_COUNT, 3)) / 100


def _contains_crops(source: PalmDataSource, run: InferenceFn) -> bool:
    """Return whether most of the first images in `source` contain no whole hand."""
    reader, hand_flags = PalmReader("photo"), []
    for first_path, *_ in islice(find_palm_files(source.directory, source.only).values(), _CROP_DETECTION_PALM_COUNT):
        with suppress(InputError, OSError):
            if get_file_type(first_path) not in POINT_CLOUD_TYPES:
                hand_flags.append(contains_whole_hand(run, reader.read(first_path).values))
    if is_cropped := 2 * sum(hand_flags) < len(hand_flags):
        log.info("%s: no whole hands were detected, so its images are treated as palm crops", source.directory)
    return is_cropped


def group_by_subject(values: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Split `values` into one array per distinct label, in ascending label order."""
    return [values[labels == label] for label in np.unique(labels)]
