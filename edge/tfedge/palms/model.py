"""Loading an exported palm model, and storing a new calibration in it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tfedge.errors import InputError
from tfedge.io.camera import Camera
from tfedge.io.files import PathLike
from tfedge.palms.encoder import PalmEncoder, load_bundled_acquirer
from tfedge.palms.gallery.encryption import Key
from tfedge.palms.gallery.gallery import Gallery
from tfedge.palms.gallery.store import GalleryModel
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.metadata import PalmMetadata
from tfedge.palms.site_calibration import CalibrationReport, calibrate_on_directory
from tfedge.runtime.devices import open_runner
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import Arrays, InferenceFn
from tfedge.shipped import SHIPPED, get_bundled_model_path, is_shipped

_LOCATOR_SIGNATURES = ("acquire", "find", "landmarks")


class PalmModel(PalmEncoder):
    """A palm model file, loaded for inference.

    Args:
        model: A file from `tfpalm export`, or "shipped".
        camera, depth_unit_mm: The intrinsics and the unit of depth images.
        cropped: Images are upright crops of the palm, not whole hands. A model trained on crops implies it.
        threads: The number of inference threads.
        device: The device that runs the networks.

    Raises:
        InputError: If the file is not a valid palm model, or does not run on `device`.
    """

    def __init__(
        self,
        model: PathLike | ModelFile = SHIPPED,
        *,
        camera: Camera | None = None,
        depth_unit_mm: float | None = None,
        cropped: bool = False,
        threads: int = 1,
        device: str = "cpu",
    ) -> None:
        self.file = model if isinstance(model, ModelFile) else ModelFile.read(model, "palm")
        metadata = PalmMetadata.from_file(self.file)
        run = add_bundled_acquisition(
            open_runner(self.file, metadata, threads=threads, device=device), self.file, metadata
        )
        super().__init__(run, metadata, camera, depth_unit_mm, cropped)

    def calibrate(
        self,
        data: PathLike,
        fmr: float | None = None,
        only: Sequence[str] = (),
        *,
        gallery: PathLike | None = None,
        key: Key | None = None,
        out: PathLike | None = None,
    ) -> CalibrationReport:
        """Measure the threshold on the subjects in `data`, and store it. Existing galleries stay valid.

        A subject with a file that the model was trained on is excluded. A threshold that was measured on more subjects
        than `data` has, in the model or in the gallery, can only be raised. With neither `gallery` nor `out`, the
        model is updated in place.

        Args:
            data: A directory with a subdirectory for each subject.
            fmr: The target false-match rate. Defaults to the model's.
            only: Glob patterns of the subjects to use. Defaults to all.
            gallery: Store the threshold in this gallery's embedded model.
            key: The key of an encrypted `gallery`.
            out: Write the calibrated model to this file.

        Returns:
            The stored threshold, and the counts that it was measured on.

        Raises:
            InputError: With fewer than 6 usable subjects, or for the shipped model without `gallery` or `out`.
        """
        if self.file.is_embedded and not (gallery or out):
            gallery = self.file.path
        if not (gallery or out) and self.file.path.resolve() == get_bundled_model_path("palm").resolve():
            raise InputError("the shipped model is read-only; store the threshold with `gallery=` or `out=`")
        target_gallery = Gallery(gallery, self.metadata.model_id, key=key) if gallery else None
        get_previous = partial(self._get_stored_calibration, target_gallery)
        calibration, report = calibrate_on_directory(self, data, only, fmr, get_previous)
        self.metadata = self.metadata.with_calibration(report["modality"], calibration)
        self.file = self.file.with_metadata(self.metadata.to_json())
        if target_gallery:
            target_gallery.embed_model(self.build_gallery_model(report["modality"]))
        if out or not target_gallery:
            self.file.write(Path(out or self.file.path))
        return report

    def build_gallery_model(self, modality: str) -> GalleryModel:
        """Return the record that embeds this model in a gallery of `modality`."""
        return GalleryModel(self.metadata.model_id, self.file.content, modality)

    def _get_stored_calibration(self, gallery: Gallery | None, modality: str) -> ThresholdCalibration | None:
        """Return the calibration that a new one replaces: that of the model in `gallery` if any, else this model's."""
        embedded = gallery.model() if gallery else None
        if gallery and embedded and embedded.content:
            metadata = PalmMetadata.from_file(ModelFile.from_bytes(gallery.path, embedded.content, "palm"))
            if calibration := metadata.get_calibration(modality):
                return calibration
        return self.metadata.get_calibration(modality)


def add_bundled_acquisition(run: InferenceFn, file: ModelFile, metadata: PalmMetadata) -> InferenceFn:
    """Return `run`, with this release's acquisition if `file` has no `acquire` or is embedded in a gallery.

    Templates do not depend on the locators, and every release has the same `prepare`.
    """
    is_current = not file.is_embedded or file.content == get_bundled_model_path("palm").read_bytes()
    if not metadata.has_feature_map or (is_current and "acquire" in file.pipelines):
        return run
    return partial(_run_with_locators, run, load_bundled_acquirer().run)


def _run_with_locators(run: InferenceFn, run_locators: InferenceFn, signature: str, **inputs: np.ndarray) -> Arrays:
    return (run_locators if signature in _LOCATOR_SIGNATURES else run)(signature, **inputs)


def resolve_model_file(gallery: PathLike, model: PathLike | None, key: Key | None = None) -> ModelFile:
    """Return the model file to use with `gallery`.

    Args:
        gallery: The gallery's path.
        model: A path, or None for the gallery's embedded model. "shipped" also selects the embedded model if that is
            a shipped one, so a gallery keeps its site's threshold and stays valid when a release ships another model.
        key: The key of an encrypted gallery.

    Raises:
        InputError: If the file is invalid, or if `model` is None and the gallery is of format 1.
    """
    if model is None or is_shipped(model):
        embedded = Gallery(gallery, key=key).model()
        if embedded and embedded.content:
            file = ModelFile.from_bytes(Path(gallery), embedded.content, "palm")
            if model is None or file.fields.get("shipped"):
                return replace(file, is_embedded=True)
        elif embedded and model is None:
            raise InputError(f"{gallery}: is of format 1, which does not embed its model; give that with `model=`")
    return ModelFile.read(model or SHIPPED, "palm")
