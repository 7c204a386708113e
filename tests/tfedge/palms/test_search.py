"""Comparisons of probes that are mirrored, dim or of a doubtful class, and strict enrollment of the same images."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from eager_acquisition import override_hand
from error_helpers import expect_code
from helpers import ENROLLED_SUBJECTS, get_photo_path
from tfedge import AcquisitionError, Frame, PalmModel
from tfedge.access_control.backoff import FailureBackoff
from tfedge.access_control.presentation import process_presentations
from tfedge.palms.acquisition.hand_posture import check_enrollment_photo
from tfedge.palms.acquisition.landmarks import HAND_CLASSES, HandDetection
from tfedge.palms.encoder import HandSample
from tfedge.palms.search import search_gallery


@pytest.fixture
def load_photo(palm_photo_directory):
    return lambda subject, index=2: np.asarray(Image.open(get_photo_path(palm_photo_directory, subject, index)))


@pytest.fixture
def set_class_probabilities(monkeypatch):
    """Return a function that overrides the class of every detected hand, given probabilities by class name."""

    def set_probabilities(**probabilities):
        values = np.float32([probabilities.get(name, 0) for name in HAND_CLASSES])
        override_hand(monkeypatch, lambda hand: hand._replace(class_probabilities=values))

    return set_probabilities


@pytest.mark.slow
def test_mirrored_palm_matches_and_cannot_be_enrolled_again(enrolled_recognizer, load_photo):
    assert [enrolled_recognizer.identify(load_photo(subject)[:, ::-1]).name for subject in (0, 1)] == ["staff 0", None]
    for name, options in (("eve", {}), ("staff 0", {"add": True})):
        with expect_code("duplicate_palm"):
            enrolled_recognizer.enroll(name, load_photo(0)[:, ::-1], **options)


def test_mirrored_and_realigned_comparisons_divide_the_false_match_rate(enrolled_recognizer, load_photo):
    stored = enrolled_recognizer.model.metadata.get_calibration("photo")
    # The shipped curve is flat at these rates, which would hide the count.
    calibration = replace(stored, curve=np.linspace(0.2, 0.6, len(stored.curve)).tolist())
    snapshot, probe = enrolled_recognizer.gallery.contents(), enrolled_recognizer.model.encode(load_photo(8))
    for frame_count, margin in ((1, 0), (3, stored.impostor_std / 2)):
        result = search_gallery(probe._replace(frame_count=frame_count), snapshot.index, snapshot.palms, calibration)
        # Two orientations, each compared once as it is and twice realigned.
        expected = calibration.get_threshold(6 * len(ENROLLED_SUBJECTS))[0] + probe.pattern.margin + margin
        assert not result.is_match and result.threshold == pytest.approx(expected)


def test_pair_has_one_score_in_either_order(enrolled_recognizer, load_photo):
    scores = []
    for first, second in ((0, 1), (1, 0)):
        enrolled_recognizer.enroll("ada", load_photo(9, first), replace=True)
        scores.append(enrolled_recognizer.verify("ada", load_photo(9, second)).score)
    assert scores[0] > 0.3 and scores[0] == pytest.approx(scores[1], abs=1e-3)


@pytest.mark.parametrize(("hand_class", "code"), [("back", "back_of_hand"), ("closed", "hand_closed")])
def test_misclassified_palm_is_compared_but_not_enrolled(
    enrolled_recognizer, load_photo, set_class_probabilities, hand_class, code
):
    set_class_probabilities(**{hand_class: 1})
    assert enrolled_recognizer.identify(load_photo(0)).name == "staff 0"
    for operation in (enrolled_recognizer.identify, lambda image: enrolled_recognizer.enroll("eve", image)):
        with expect_code(code):
            operation(load_photo(8))


def test_enrollment_rejects_a_possibly_curled_hand(enrolled_recognizer, load_photo, set_class_probabilities):
    set_class_probabilities(right=0.6, closed=0.4)
    assert enrolled_recognizer.identify(load_photo(8)).code == "no_match"
    with expect_code("hand_closed"):
        enrolled_recognizer.enroll("eve", load_photo(8))


@pytest.mark.parametrize(
    ("indices", "factor", "metric"), [(slice(5, 9), 0.75, "finger_length"), ([1, 4], 2, "finger_base_span")]
)
def test_enrollment_rejects_a_confident_palm_with_wrong_proportions(
    enrolled_recognizer, load_photo, monkeypatch, indices, factor, metric
):
    def distort_hand(hand):
        landmarks = hand.landmarks.copy()
        origin = landmarks[0] if metric == "finger_length" else landmarks[indices].mean()
        landmarks[indices] = origin + factor * (landmarks[indices] - origin)
        return hand._replace(landmarks=landmarks)

    features = enrolled_recognizer.model.encode(load_photo(8))
    check_enrollment_photo(features.hand)
    sample = HandSample(features._replace(hand=distort_hand(features.hand)))
    monkeypatch.setattr(enrolled_recognizer.model, "encode_hands", lambda *_, **__: iter([sample]))
    with pytest.raises(AcquisitionError, match=metric):
        enrolled_recognizer.enroll("eve", load_photo(8))


def test_noisy_or_slightly_blurred_palm_is_compared_but_not_enrolled(enrolled_recognizer, load_photo):
    pixels = load_photo(0)
    noise = np.random.default_rng(0).standard_normal(pixels.shape)
    noisy = ((pixels + std * noise).clip(0, 255).astype(np.uint8) for std in range(4, 16))
    blurred = (np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(r / 4))) for r in range(8, 20))
    for images, code in ((noisy, "noisy"), (blurred, "blurred")):
        # The least degraded image that fails a quality check.
        image = next(image for image in images if next(enrolled_recognizer.model.encode_hands(image)).error)
        assert enrolled_recognizer.identify(image).name == "staff 0"
        with expect_code(code):
            enrolled_recognizer.enroll("staff 0", image, replace=True)


def test_crop_whose_creases_pass_for_a_hand_is_not_a_whole_hand(palm_crop_directory, monkeypatch):
    # The palm of this detection would fill the crop of 64 pixels.
    landmarks = np.array([32 + 70j, *np.linspace(12, 52, 4) + 5j, *np.linspace(12, 52, 4) - 40j])
    hand = HandDetection(landmarks, np.float32([1, 0, 0, 0, 0]))
    override_hand(monkeypatch, lambda _: hand)
    assert PalmModel(cropped=True).encode(palm_crop_directory / "p00" / "0.png").deferred_error is None


def test_door_counts_inconclusive_attempts_and_keeps_some_for_a_clear_palm(
    enrolled_recognizer, load_photo, set_class_probabilities, monkeypatch
):
    outcomes = []
    monkeypatch.setattr(FailureBackoff, "record_attempt", lambda _, matched, now_s: outcomes.append(matched))
    encode_hands = enrolled_recognizer.model.encode_hands
    genuine = next(encode_hands(load_photo(0)))
    set_class_probabilities(back=1)
    doubtful = next(encode_hands(load_photo(8)))

    def collect_codes(samples):
        remaining = iter(samples)
        monkeypatch.setattr(enrolled_recognizer.model, "encode_hands", lambda *_, **__: iter([next(remaining)]))
        frames = [Frame(image=load_photo(0))] * len(samples)
        return [event["code"] for event in process_presentations(enrolled_recognizer, frames)]

    assert collect_codes([doubtful] * 5) == ["back_of_hand"] and outcomes == [False]
    assert collect_codes([doubtful] * 50 + [genuine] * 3) == [None]
