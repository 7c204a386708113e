"""Enrolment: from samples to validated templates in a gallery."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np

from tfedge.errors import AcquisitionError, InputError, Reason, add_error_context, quote_name
from tfedge.io.files import PathLike
from tfedge.io.frames import Frame
from tfedge.io.sources import is_live, is_stream, redact_urls
from tfedge.palms.acquisition.reader import PalmSource, get_source_name
from tfedge.palms.encoder import PalmEncoder
from tfedge.palms.enrollment.directory_dataset import PalmId, find_palm_files, parse_handedness, read_palm_files
from tfedge.palms.enrollment.guided_capture import ProgressCallback, capture_enrollment_samples
from tfedge.palms.enrollment.templates import build_templates_by_subject, find_duplicate_enrollments, has_palm
from tfedge.palms.gallery.expiry import is_expired, parse_expiry
from tfedge.palms.gallery.gallery import Gallery, build_already_enrolled_error
from tfedge.palms.gallery.names import normalize_name
from tfedge.palms.gallery.permissions import PermissionUpdate
from tfedge.palms.gallery.store import EnrolledPalm, GalleryModel
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.modalities import require_single_modality
from tfedge.palms.subject_change import SamePalmFn
from tfedge.palms.types import LabeledSample

log = logging.getLogger(__name__)


class EnrollmentReport(TypedDict):
    """The counts of a directory enrolment.

    Attributes:
        enrolled, palms, scans: The numbers of subjects, palms and samples that were enrolled.
        failed: The number of unusable files, plus the files of rejected subjects.
    """

    enrolled: int
    palms: int
    scans: int
    failed: int


class EnrollmentOptions(NamedTuple):
    """The keyword arguments of `PalmRecognizer.enroll`."""

    replace: bool
    add: bool
    until: date | str | None
    permissions: PermissionUpdate | None = None


@dataclass(frozen=True)
class Enroller:
    """Implements `PalmRecognizer.enroll` and `PalmRecognizer.enroll_directory`.

    Attributes:
        encoder: Extracts the features.
        gallery: Stores the templates.
        require_calibration: Returns the threshold calibration for a modality.
        build_gallery_model: Returns the model to embed in the gallery, given the modality.
        is_same_palm: Compares two frames of a stream.
    """

    encoder: PalmEncoder
    gallery: Gallery
    require_calibration: Callable[[str], ThresholdCalibration]
    build_gallery_model: Callable[[str], GalleryModel]
    is_same_palm: SamePalmFn

    def enroll_subject(self, name: str, palms: Iterable[PalmSource] | PalmSource, options: EnrollmentOptions) -> int:
        """Enrol `name` from `palms` and return the number of samples used. Raise `InputError` on any rejection."""
        _validate_expiry(options.until)
        if self._find_name_conflicts([name], options):
            raise build_already_enrolled_error(name)
        sources: Any = [palms] if _is_single_source(palms) else palms
        samples: dict[PalmId, list[LabeledSample]] = {}
        for number, source in enumerate(sources, 1):
            handedness = "" if isinstance(source, np.ndarray | Frame) else parse_handedness(Path(source).parent.name)
            samples.setdefault(PalmId(name, handedness), []).extend(self._collect_samples(source, number))
        if not samples:
            raise AcquisitionError(f"no samples were given for {quote_name(name)}", Reason.NO_HAND)
        return sum(palm.sample_count for palm in self._store_templates(samples, options, _raise_error))

    def enroll_frames(
        self, name: str, frames: Iterable[Frame], options: EnrollmentOptions, on_progress: ProgressCallback
    ) -> int:
        """Enrol `name` from the `frames` of a live camera, and return the number of samples used."""
        samples = capture_enrollment_samples(self.encoder, self.is_same_palm, frames, True, on_progress)
        palms = self._store_templates({PalmId(name, ""): samples}, options, _raise_error)
        return sum(palm.sample_count for palm in palms)

    def enroll_directory(
        self, directory: PathLike, only: Sequence[str], options: EnrollmentOptions
    ) -> EnrollmentReport:
        """Enrol the subjects in `directory` that match `only`, and log a warning for each rejection."""
        _validate_expiry(options.until)
        files = find_palm_files(directory, only)
        conflicts = self._find_name_conflicts((palm_id.subject for palm_id in files), options)
        for name in sorted(conflicts):
            _warn_skipped(build_already_enrolled_error(name))
        new_files = {palm_id: files[palm_id] for palm_id in files if normalize_name(palm_id.subject) not in conflicts}
        samples, _ = read_palm_files(new_files, self._encode_sample)
        added = self._store_templates(samples, options, _warn_skipped) if samples else []
        sample_count = sum(palm.sample_count for palm in added)
        return EnrollmentReport(
            enrolled=len({palm.name for palm in added}),
            palms=len(added),
            scans=sample_count,
            failed=sum(map(len, files.values())) - sample_count,
        )

    def _find_name_conflicts(self, names: Iterable[str], options: EnrollmentOptions) -> set[str]:
        """Return the normalized `names` that are already enrolled, unless `options` permits that."""
        if options.replace or options.add:
            return set()
        normalized_names = set(map(normalize_name, names))
        return normalized_names.intersection(self.gallery.people() if self.gallery.path.exists() else ())

    def _collect_samples(self, source: PalmSource, number: int) -> list[LabeledSample]:
        if isinstance(source, np.ndarray | Frame) or not is_stream(source):
            return [self._encode_sample(source, number)]
        with add_error_context(redact_urls(source)), closing(self.encoder.open_frames(source)) as frames:
            return capture_enrollment_samples(self.encoder, self.is_same_palm, frames, is_live(source))

    def _encode_sample(self, source: PalmSource, number: int = 0) -> LabeledSample:
        label = f"sample {number}" if isinstance(source, np.ndarray) else str(get_source_name(source))
        return LabeledSample(label, self.encoder.encode_only_hand(source))

    def _store_templates(
        self,
        samples: Mapping[PalmId, list[LabeledSample]],
        options: EnrollmentOptions,
        on_rejection: Callable[[InputError], None],
    ) -> Sequence[EnrolledPalm]:
        """Store each subject whose palms all pass validation, and call `on_rejection` for the others."""
        modality = require_single_modality(sample.features.modality for group in samples.values() for sample in group)
        calibration = self.require_calibration(modality)
        pair_threshold, _ = calibration.get_threshold()
        new_palms, rejected_names = build_templates_by_subject(samples, calibration, on_rejection)
        if not new_palms:
            return []

        def drop_duplicates(enrolled: list[EnrolledPalm]) -> list[EnrolledPalm]:
            search_threshold, _ = calibration.get_threshold(len(new_palms[0].probes) * (len(enrolled) + len(new_palms)))
            duplicate_names = find_duplicate_enrollments(new_palms, enrolled, search_threshold)
            for new_palm, duplicate_name in zip(new_palms, duplicate_names, strict=True):
                name = quote_name(new_palm.palm.name)
                if duplicate_name is not None:
                    message = f"the palm given for {name} is already enrolled as {quote_name(duplicate_name)}"
                elif options.add and not options.replace and has_palm(enrolled, new_palm, pair_threshold):
                    message = f"{name} already has this palm, or one of its side; `replace=True` replaces it"
                else:
                    continue
                on_rejection(InputError(message, Reason.DUPLICATE_PALM))
                rejected_names.add(new_palm.palm.name)
            return [palm for palm, _ in new_palms if palm.name not in rejected_names]

        model, expiry = self.build_gallery_model(modality), None if options.until is None else str(options.until)
        palms = [palm for palm, _ in new_palms]
        return self.gallery.add(
            palms, model, options.replace, drop_duplicates, expiry, options.add, options.permissions
        )


def _is_single_source(palms: object) -> bool:
    """Return whether `palms` is one path, frame, point cloud or image, as opposed to a collection."""
    if isinstance(palms, np.ndarray):
        # A stack of point clouds (N, points, 3) is never uint8.
        return palms.ndim == 2 or (palms.ndim == 3 and palms.shape[2] <= 4 and palms.dtype == np.uint8)
    return isinstance(palms, str | os.PathLike | Frame)


def _validate_expiry(until: date | str | None) -> None:
    """Raise `InputError` for an invalid `until` before the capture starts, and warn if it has passed."""
    if until is not None and is_expired(parse_expiry(until)):
        log.warning("%s has passed, so this access has ended already", until)


def _warn_skipped(error: InputError) -> None:
    log.warning("skipped: %s [%s]", error, error.code)


def _raise_error(error: InputError) -> None:
    raise error
