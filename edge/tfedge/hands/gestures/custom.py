"""Gestures that a user defines by examples, matched by nearest neighbor."""

import logging
import math
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tfedge.errors import InputError, add_error_context, escape_control_characters, quote_name
from tfedge.hands.gestures.builtin import MIN_GESTURE_SCORE, NO_GESTURE, HandShape, JointList, measure_shape
from tfedge.hands.gestures.features import compute_features
from tfedge.hands.gestures.schema import decode_gestures, encode_gestures
from tfedge.hands.hand import Hand
from tfedge.hands.kinematics import compute_hand_scale
from tfedge.hands.skeleton import WRIST, Skeleton
from tfedge.io.files import PathLike, atomic_write, validate_file

# A pose matches an example within this feature distance, and keeps its gesture up to this multiple of it.
_MAX_DISTANCE, _HYSTERESIS_FACTOR = 0.55, 1.2
# An example this far from the most common pose is another pose, or an estimation error.
_MAX_EXAMPLE_DISTANCE = 0.75
# A recording repeats itself, so one call adds at most this many of its frames.
_MAX_ADDED_EXAMPLES = 20
# The examples are selected from at most this many hands, since that compares each pair.
_MAX_CANDIDATES = 500
# Up to this many hands with no pose in common are variants that the user chose. More are a hand in motion.
_MAX_VARIANTS = 5
_MAX_NAME_LENGTH = 64
_UNREACHABLE_SQUARED_NORM = 1e6
log = logging.getLogger(__name__)


class GestureSet:
    """Named static poses, each defined by a few examples, for either hand at any rotation.

    Example:
        >>> gestures = GestureSet()
        >>> gestures.add("rock", [hand for frame in frames for hand in tracker(frame)])
        >>> gestures.save("gestures.json")
        >>> tracker = HandTracker(camera, gestures=gestures)
    """

    def __init__(self) -> None:
        self._examples: dict[str, np.ndarray] = {}
        self._build_index()

    @classmethod
    def load(cls, path: PathLike) -> "GestureSet":
        """Read the file at `path`, which `save` or `tfhand gesture` wrote.

        Raises:
            InputError: If it is missing, damaged, not a gesture file, or from a newer release.
        """
        gestures, content = cls(), validate_file(path).read_bytes()
        with add_error_context(path):
            for stored_name, examples in decode_gestures(content):
                name = normalize_gesture_name(stored_name)
                if name in gestures._examples:
                    raise InputError(f"the gesture {quote_name(name)} is defined twice")
                gestures._examples[name] = examples
        gestures._build_index()
        return gestures

    def save(self, path: PathLike) -> None:
        """Write all the gestures to `path`, atomically.

        Raises:
            InputError: If `path` exists and is not a gesture file that this release reads. It is left unchanged.
        """
        path = Path(path)
        if has_content(path):
            self.load(path)
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(encode_gestures(self._examples))

    @property
    def example_counts(self) -> dict[str, int]:
        """The number of examples of each gesture, by name."""
        return {name: len(examples) for name, examples in self._examples.items()}

    def add(self, name: str, hands: Iterable[Hand], *, replace: bool = False) -> int:
        """Add `hands` as examples of the gesture `name`.

        Hands with a score under 0.3 are left out, and so are those unlike the most common pose, such as the frames of a
        recording in which the hand is still forming the gesture.

        Args:
            name: Any printable text but "none".
            hands: Results of a `HandTracker`.
            replace: Whether to discard the earlier examples of `name`.

        Returns:
            The number of examples that were added.

        Raises:
            InputError: If `name` is invalid, no hand scores well enough, or over five hands have no pose in common.
        """
        name = normalize_gesture_name(name)
        with add_error_context(f"gesture {quote_name(name)}"):
            examples = _select_examples(name, list(hands))
        matches = [self._match_features(row, None, name) for row in _compute_example_features(examples).tolist()]
        for other_name in sorted(set(matches) - {NO_GESTURE}):
            log.warning("%s resembles %s, so the two may be confused", quote_name(name), quote_name(other_name))
        earlier = examples[:0] if replace else self._examples.get(name, examples[:0])
        combined = np.concatenate([earlier, examples])
        # Adding the same frames again changes nothing.
        self._examples[name] = combined[np.sort(np.unique(combined, axis=0, return_index=True)[1])]
        self._build_index()
        return max(len(self._examples[name]) - len(earlier), 0)

    def remove(self, name: str) -> None:
        """Delete the gesture `name`, or raise `InputError` if there is none."""
        if self._examples.pop(normalize_gesture_name(name), None) is None:
            raise InputError(f"there is no gesture named {quote_name(name)}")
        self._build_index()

    def match_pose(self, joints: JointList, hand_scale: float, shape: HandShape, previous: str | None = None) -> str:
        """Return the name of the example nearest to a pose, or "none", with hysteresis toward the `previous` name."""
        return self._match_features(compute_features(joints, hand_scale, shape), previous)

    def _match_features(self, features: list[float], previous: str | None, excluded_name: str | None = None) -> str:
        names, first_rows, matrix = self._index
        if not names:
            return NO_GESTURE
        # |e - f|^2 = (e, |e|^2) . (-2 f, 1) + |f|^2, which is a single matrix product on every frame.
        products = matrix.dot([*[-2 * feature for feature in features], 1.0])
        squared_norm = math.hypot(*features) ** 2
        best_name, best_distance = NO_GESTURE, _MAX_DISTANCE**2
        for name, product in zip(names, np.minimum.reduceat(products, first_rows).tolist(), strict=True):
            distance = (product + squared_norm) / (_HYSTERESIS_FACTOR**2 if name == previous else 1)
            if distance < best_distance and name != excluded_name:
                best_name, best_distance = name, distance
        return best_name

    def _build_index(self) -> None:
        """Replace the index in one assignment, since a tracker in another thread may be reading it."""
        first_rows = np.cumsum([0, *self.example_counts.values()])[:-1]
        features = [_compute_example_features(examples) for examples in self._examples.values()]
        self._index = list(self._examples), first_rows, _build_matrix(features) if features else np.empty(0)


def load_gestures(source: PathLike | GestureSet, skeleton: Skeleton) -> GestureSet:
    """Return `source`, or the set in that file. Raise `InputError` if it cannot be read, or used with `skeleton`."""
    _get_mediapipe_order(skeleton)
    return source if isinstance(source, GestureSet) else GestureSet.load(source)


def has_content(path: Path) -> bool:
    """Return whether `path` exists and is anything but an empty file, such as `mktemp` creates."""
    return path.exists() and not (path.is_file() and path.stat().st_size == 0)


def normalize_gesture_name(name: str) -> str:
    """Return `name` in Unicode's form NFC, without surrounding spaces. Raise `InputError` if it is invalid."""
    normalized = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(normalized) <= _MAX_NAME_LENGTH or escape_control_characters(normalized) != normalized:
        raise InputError(f"a gesture's name needs 1 to {_MAX_NAME_LENGTH} printable characters, got {name[:80]!r}")
    if normalized == NO_GESTURE:
        raise InputError(f"a gesture cannot be named {NO_GESTURE!r}, which means that no gesture matches")
    return normalized


def _get_mediapipe_order(skeleton: Skeleton) -> np.ndarray:
    if skeleton.mediapipe_order is None:
        raise InputError(f"custom gestures need all 21 of MediaPipe's joints, and the model has {len(skeleton)} joints")
    return skeleton.mediapipe_order


def _compute_example_features(examples: Iterable[np.ndarray]) -> np.ndarray:
    rows = []
    for joints_mm in examples:
        joints = joints_mm.tolist()
        hand_scale = compute_hand_scale(joints) + 1e-6
        rows.append(compute_features(joints, hand_scale, measure_shape(joints, hand_scale)))
    return np.array(rows)


def _compute_distances(features: np.ndarray, other_features: np.ndarray) -> np.ndarray:
    return np.linalg.norm(features[:, None] - other_features, axis=2)


def _build_matrix(features_by_gesture: list[np.ndarray]) -> np.ndarray:
    """Return each example's features and their squared norm, which is unreachable for a probable estimation error.

    That is an example that is unlike the others of its gesture, and matches consistent examples of another gesture.
    """
    features = np.concatenate(features_by_gesture)
    is_isolated = np.concatenate(
        [
            ((_compute_distances(rows, rows) < _MAX_EXAMPLE_DISTANCE).sum(axis=1) == 1) & (len(rows) > 1)
            for rows in features_by_gesture
        ]
    )
    is_error = (_compute_distances(features[is_isolated], features[~is_isolated]) < _MAX_DISTANCE).any(axis=1)
    squared_norms = np.square(features).sum(axis=1)
    squared_norms[np.flatnonzero(is_isolated)[is_error]] = _UNREACHABLE_SQUARED_NORM
    return np.column_stack([features, squared_norms])


def _select_examples(name: str, hands: list[Hand]) -> np.ndarray:
    """Return the joints (N, 21, 3), relative to the wrist, of the `hands` that show the most common pose."""
    if not hands:
        raise InputError("no hand was found to learn from")
    confident = [hand for hand in hands if hand.score >= MIN_GESTURE_SCORE]
    if not confident:
        best_score = max(hand.score for hand in hands)
        raise InputError(
            f"the best hand has a score of {best_score:.2f}, and an example needs {MIN_GESTURE_SCORE}; show the hand "
            "nearer to the camera, with its fingers in view"
        )
    joints = np.array([hand.joints[_get_mediapipe_order(hand.skeleton)] for hand in confident], float)
    joints = _subsample_rows((joints - joints[:, WRIST, None]).round(1), _MAX_CANDIDATES)
    features = _compute_example_features(joints)
    distances = _compute_distances(features, features)
    medoid = np.minimum(distances, _MAX_EXAMPLE_DISTANCE).sum(axis=1).argmin()
    is_inlier = distances[medoid] < _MAX_EXAMPLE_DISTANCE
    if is_inlier.mean() > 0.5:
        return _subsample_rows(joints[is_inlier], _MAX_ADDED_EXAMPLES)
    finding = f"only {is_inlier.sum()} of {len(joints)} hands show the same pose"
    if len(joints) > _MAX_VARIANTS:
        raise InputError(f"{finding}, and over half must; hold one pose throughout, with one hand in view")
    log.warning("gesture %s: %s, so they are kept as variants", quote_name(name), finding)
    # A wrong handedness turns one pose into another, such as a raised little finger into a thumb.
    sides = [hand.side for hand in confident]
    return joints[[2 * sides.count(side) >= len(sides) for side in sides]]


def _subsample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), max_count)).round().astype(int)]
