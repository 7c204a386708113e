"""The facade for enrolment, verification and identification."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from tfedge.errors import InputError, Reason
from tfedge.io.camera import Camera
from tfedge.io.files import PathLike
from tfedge.io.frames import Frame
from tfedge.palms.acquisition.reader import PalmSource
from tfedge.palms.comparator import GalleryComparator, select_best_hand
from tfedge.palms.encoder import HandSample
from tfedge.palms.enrollment.enroller import Enroller, EnrollmentOptions, EnrollmentReport
from tfedge.palms.enrollment.guided_capture import ProgressCallback
from tfedge.palms.gallery.decision_log import log_decision, log_failures
from tfedge.palms.gallery.encryption import Key
from tfedge.palms.gallery.gallery import Gallery
from tfedge.palms.gallery.permissions import PermissionUpdate
from tfedge.palms.matching.decision import ComparisonResult, Match
from tfedge.palms.model import PalmModel, resolve_model_file
from tfedge.palms.types import PalmFeatures


class PalmRecognizer:
    """Recognizes palms with a model and a gallery. It is thread-safe.

    A sample is an image, (N, 3) points, a depth image, a `Frame`, or a path. If it has no usable palm,
    `AcquisitionError` gives the reason. Every enrolment, removal and decision is written to the gallery's audit log.

    Args:
        model: A file from `tfpalm export`, "shipped", or None for the model that is embedded in the gallery.
        gallery: The gallery's path. The first enrolment creates the file. Recognizers that are given one `Gallery`,
            opened with their `model_id`, share its templates in memory.
        key: Encrypts and authenticates the gallery: the path of a key file, or its bytes.
        camera, depth_unit_mm: The intrinsics and the unit of depth images.
        cropped: Images are upright crops of the palm, not whole hands.
        simulated: The samples are simulated. Without it, a threshold from simulated subjects is an error.
        threads: The number of inference threads.
        device: The device that runs the networks.

    Raises:
        InputError: If the model is invalid, or has no usable threshold for its modality.

    Example:
        >>> recognizer = PalmRecognizer("shipped", "gallery.db")
        >>> recognizer.enroll("ada", ["ada1.jpg", "ada2.jpg"])
        >>> recognizer.identify("probe.jpg").name
    """

    def __init__(
        self,
        model: PathLike | None,
        gallery: PathLike | Gallery,
        *,
        key: Key | None = None,
        camera: Camera | None = None,
        depth_unit_mm: float | None = None,
        cropped: bool = False,
        simulated: bool = False,
        threads: int = 1,
        device: str = "cpu",
    ) -> None:
        file = resolve_model_file(gallery.path if isinstance(gallery, Gallery) else gallery, model, key)
        self.model = PalmModel(
            file, camera=camera, depth_unit_mm=depth_unit_mm, cropped=cropped, threads=threads, device=device
        )
        model_id = self.model.metadata.model_id
        self.gallery = gallery if isinstance(gallery, Gallery) else Gallery(gallery, model_id, key=key)
        comparator = self._comparator = GalleryComparator(self.model, self.gallery, allow_simulated=simulated)
        if modality := self.model.metadata.modality:
            comparator.require_calibration(modality)
        self._enroller = Enroller(
            self.model,
            self.gallery,
            comparator.require_calibration,
            self.model.build_gallery_model,
            comparator.is_same_palm,
        )

    def enroll(
        self,
        name: str,
        palms: Iterable[PalmSource] | PalmSource,
        *,
        replace: bool = False,
        add: bool = False,
        until: date | str | None = None,
        permissions: PermissionUpdate | None = None,
    ) -> int:
        """Enrol one subject from samples of one palm, or of the left and the right palm.

        Args:
            name: The subject's name.
            palms: One or more samples. From a camera such as "webcam", or a recording, several good frames are taken.
            replace: Replace the palms of an enrolled name or, with `add`, only its palm of the same handedness.
            add: Keep the palms of an enrolled name, and add these.
            until: The last day or instant of access, or "never". Defaults to the stored expiry, or else never.
            permissions: The subject's `badge` and permitted `doors`. Defaults to the stored ones, or no restriction.

        Returns:
            The number of samples used.

        Raises:
            InputError: For an unusable sample, two hands in one image, samples that do not match each other, or a
                name or palm that is already enrolled.
        """
        return self._enroller.enroll_subject(name, palms, EnrollmentOptions(replace, add, until, permissions))

    def enroll_frames(
        self, name: str, frames: Iterable[Frame], options: EnrollmentOptions, on_progress: ProgressCallback
    ) -> int:
        """Enrol `name` as `enroll` does from a camera, but from the `frames` of one that is already open."""
        return self._enroller.enroll_frames(name, frames, options, on_progress)

    def enroll_directory(
        self,
        directory: PathLike,
        only: Sequence[str] = (),
        *,
        replace: bool = False,
        add: bool = False,
        until: date | str | None = None,
    ) -> EnrollmentReport:
        """Enrol each subject under `directory`, in one transaction.

        Unusable files, rejected subjects and names that are already enrolled are skipped with a warning.

        Args:
            directory: Has a subdirectory for each subject.
            only: Glob patterns of the subjects to enrol. Defaults to all.
            replace, add, until: As in `enroll`.

        Returns:
            The counts, in which the files of skipped subjects are `failed`.

        Raises:
            InputError: If `directory` has no usable sample, or has several modalities.
        """
        return self._enroller.enroll_directory(directory, only, EnrollmentOptions(replace, add, until))

    def verify(self, name: str, palm: PalmSource) -> Match:
        """Compare a sample with the templates of one subject (1:1).

        Args:
            name: The claimed identity.
            palm: The sample.

        Returns:
            The decision, which is true for a match.

        Raises:
            InputError: If `name` is not enrolled or `palm` is unreadable. `AcquisitionError` if it has no usable palm.
        """
        self.check_is_enrolled(name)
        return self._decide_and_log(palm, name)

    def identify(self, palm: PalmSource) -> Match:
        """Search the whole gallery (1:N). The threshold rises with its size, so that `fmr` holds per search.

        Args:
            palm: The sample.

        Returns:
            The decision, with the subject's `name` for a match.

        Raises:
            InputError: If `palm` or the gallery is unreadable. `AcquisitionError` if there is no usable palm.
        """
        return self._decide_and_log(palm, None)

    def remove(self, name: str) -> None:
        """Delete the templates of the subject `name`, or raise `InputError` if that name is not enrolled."""
        self.gallery.remove(name)

    def list_names(self) -> list[str]:
        """Return the names of the enrolled subjects."""
        return list(self.gallery.people()) if self.gallery.path.exists() else []

    def check_is_enrolled(self, name: str) -> None:
        """Raise `InputError` with code `not_enrolled` unless `name` is enrolled."""
        self._comparator.find_subject_indices(name, self.gallery.contents())

    def check_has_subjects(self) -> None:
        """Raise `InputError` with code `gallery_unavailable` if the gallery is missing, unreadable or empty."""
        if not self._comparator.read_snapshot(must_exist=True).palms:
            raise InputError(f"{self.gallery.path}: the gallery has no enrolled subjects", Reason.GALLERY_UNAVAILABLE)

    def compare_hands(self, samples: Iterator[HandSample], claim: str | None = None) -> ComparisonResult:
        """Return the best decision among `samples`, without logging it. See `select_best_hand`."""
        return select_best_hand(samples, lambda probe, attempt_count: self.compare_probe(probe, claim, attempt_count))

    def compare_probe(self, probe: PalmFeatures, claim: str | None = None, attempt_count: int = 1) -> ComparisonResult:
        """Return the decision for `probe`, without logging it. See `GalleryComparator.compare_probe`."""
        return self._comparator.compare_probe(probe, claim, attempt_count)

    def is_same_palm(self, first: PalmFeatures, second: PalmFeatures) -> bool:
        """Return whether the score between `first` and `second` reaches the threshold for one comparison."""
        return self._comparator.is_same_palm(first, second)

    def get_pair_threshold(self, modality: str) -> float:
        """Return the threshold for one comparison of samples of `modality`, or raise `InputError` if there is none."""
        return self._comparator.get_pair_threshold(modality)

    def _decide_and_log(self, source: PalmSource, claim: str | None) -> Match:
        with log_failures(self.gallery):
            comparison = self.compare_hands(self.model.encode_hands(source), claim)
        log_decision(self.gallery, comparison)
        return comparison.decision
