"""The stored keys of a hand model's metadata. Format 1 needs no migration: it only lacks `upright` and `tracking`."""

from tfedge.schema import Schema

SKELETON = Schema("the skeleton", keys="names parents")
WINDOW = Schema("the window", keys="pixels size_mm")
TRACKING_THRESHOLDS = Schema(
    "the tracking thresholds",
    keys="""
        min_detection_score min_start_score min_tracking_score min_given_score
        min_start_presence min_tracking_presence min_given_presence
        same_hand_mm recenter_mm min_recenter_score hold_mm jump_mm cutoff_hz hz_per_speed search_every
        min_side_lead max_side_lead min_report_lead min_student_score
    """,
    is_settings=True,
)
HAND_METADATA = Schema(
    "the model's metadata",
    keys="skeleton window points search tells_side upright tracking training_data has_student",
    renamed={"tells_side": "predicts_handedness"},
    nested={"skeleton": SKELETON, "window": WINDOW, "tracking": TRACKING_THRESHOLDS},
    defaults={"upright": False},
    ignores_unknown_keys=True,
)
