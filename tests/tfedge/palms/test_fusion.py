"""Fusion of a presentation's frames: it removes temporal noise, and never joins two palms or hides a fixed pattern."""

from contextlib import suppress

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from eager_acquisition import override_hand
from helpers import get_photo_path
from tfedge import AcquisitionError, PalmModel
from tfedge.access_control.presentation_state import AttemptHistory, FrameHistory, WindowEntry
from tfedge.errors import PresentationAttackError, Reason
from tfedge.palms.acquisition.locator import find_hand
from tfedge.palms.fixed_patterns import PatternEstimate
from tfedge.palms.fusion import find_matching_pairs, fuse_frames, select_fusion_group
from tfedge.palms.matching.block_matcher import compute_score_matrix, normalize_features
from tfedge.palms.types import InconclusiveAttemptError, LabeledSample, PalmFeatures

MODEL, THRESHOLD = PalmModel(), 0.19
SIGNALS = gaussian_filter(np.random.default_rng(0).normal(size=(12, 30, 30, 8)), (0, 0.7, 0.7, 0)).astype(np.float32)


def make_frame(*signal_indices, **attributes):
    """Return features that are the sum of these `SIGNALS`."""
    feature_map = normalize_features(SIGNALS[list(signal_indices)].sum(axis=0, keepdims=True))[0]
    return PalmFeatures(feature_map, "photo", image=np.zeros((120, 120)), **attributes)


def compute_score(first, second):
    return compute_score_matrix(first.feature_map[None], second.feature_map[None]).item()


def test_fused_frames_outscore_each_frame():
    frames = [make_frame(0, noise_index, noise_index + 1) for noise_index in (1, 3, 5, 7)]
    fused, template = fuse_frames(frames), make_frame(0)
    # The signal's fraction of the energy rises from 1/3 to 2/3, and the score with its square root.
    assert fused.frame_count == 4
    assert compute_score(fused, template) > 1.2 * max(compute_score(frame, template) for frame in frames)


def test_frame_that_matches_two_palms_does_not_join_them():
    is_match = find_matching_pairs([make_frame(0), make_frame(0, 1), make_frame(1)], THRESHOLD)
    assert is_match[1].all() and not is_match[0, 2]
    assert [select_fusion_group(is_match, anchor) for anchor in range(3)] == [[0, 1], [1, 2], [2, 1]]


def test_pattern_margin_keeps_two_palms_apart():
    frames = [make_frame(0, 1, 2), make_frame(0, 3, 4)]
    assert find_matching_pairs(frames, THRESHOLD).all()
    frames[1] = frames[1]._replace(pattern=PatternEstimate(margin=0.15))
    assert find_matching_pairs(frames, THRESHOLD).sum() == 2


def test_attempts_take_each_palm_of_the_window_alone():
    attempts = AttemptHistory()
    attempts.window.extend(
        WindowEntry(LabeledSample(str(i), make_frame(i, i, 5 + n)), False) for n, i in enumerate([0, 1, 0])
    )
    first, second = attempts.take_probe(THRESHOLD), attempts.take_probe(THRESHOLD)
    assert [(probe.label, probe.features.frame_count) for probe in (first, second)] == [("0", 2), ("1", 1)]
    assert compute_score(first.features, make_frame(1)) < THRESHOLD and not attempts.pending_samples


def test_fusion_is_depth_checked_only_if_every_frame_is():
    checked, unchecked = make_frame(0, depth_checked=True), make_frame(0)
    assert fuse_frames([checked, checked]).depth_checked and not fuse_frames([checked, unchecked]).depth_checked


def test_frames_that_pass_the_depth_check_among_failures_are_not_compared():
    doubtful = LabeledSample("", make_frame(0, deferred_error=AcquisitionError("", Reason.HAND_CLOSED)))
    history = FrameHistory()
    for _ in range(2):
        history.record_failure("", InconclusiveAttemptError("", Reason.HAND_CLOSED), 0)
    assert [history.record_palm(doubtful, 0, is_outlier=False) for _ in range(3)] == [False, False, True]
    history, outlier = FrameHistory(), LabeledSample("", make_frame(0))
    assert history.record_palm(outlier, 0, is_outlier=True)
    history.record_failure("", PresentationAttackError(""), 0)
    assert not history.record_palm(outlier, 0, is_outlier=True)


@pytest.mark.parametrize(("kind", "subject"), [("dots", 0), *(("fixed-pattern noise", i) for i in (0, 1, 3, 4))])
def test_pattern_under_temporal_noise_admits_no_fused_impostor(palm_photo_directory, kind, subject, monkeypatch):
    """The worst case: both hands are still, at the same pixels, so the pattern adds up and aligns exactly."""
    rng = np.random.default_rng(0)
    image = Image.open(get_photo_path(palm_photo_directory, subject, 0)).convert("L")
    hand, pixels = find_hand(MODEL.run, image), np.asarray(image)
    override_hand(monkeypatch, lambda _: hand)
    impulses = rng.standard_normal(pixels.shape) if kind != "dots" else 1.0 * (rng.random(pixels.shape) < 1 / 150)
    pattern = gaussian_filter(impulses, 2)
    pattern = (pattern - pattern.mean()) / pattern.std()

    def fuse_noisy_frames(scene, strength):
        frames = []
        for noise in rng.normal(0, 2.5, (4, *scene.shape)):
            noisy = (0.4 * scene * (1 + strength * pattern) + noise).clip(0, 255).astype(np.uint8)
            features = next(MODEL.encode_hands(noisy)).result
            if isinstance(features, AcquisitionError):
                raise features
            frames.append(features)
        return fuse_frames(frames)

    # The impostor's skin is the same palm, flipped about the center of its ROI.
    center = MODEL.encode(pixels).roi.center
    impostor, compared_count = np.asarray(image.rotate(180, center=(center.real, center.imag))), 0
    for strength in (0.005, 0.01, 0.02, 0.04):
        with suppress(AcquisitionError):
            template, probe = fuse_noisy_frames(pixels, strength), fuse_noisy_frames(impostor, strength)
            compared_count += 1
            assert compute_score(probe, template) < THRESHOLD + probe.pattern.margin
    assert compared_count >= 2
