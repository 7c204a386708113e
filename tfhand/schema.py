"""The stored keys of the hand settings, in a pose run's `run.json` and in the config of a `.keras` file."""

from tfedge.schema import Schema

MODEL_CONFIG = Schema(
    "the architecture",
    keys="""
        window_pixels window_mm crop origin passes points normal_neighbours centroids neighbours radii_squared search
        encoder_widths global_widths template_waves local_widths head_widths after_max
        local_folds local_features spatial_dependency feature_level verdict_width
        turn_deg half_turn shift_mm tilt_deg stretch stretch_evenly encoder cell_widths cell_blocks student_widths
    """,
    # Released runs omit these keys where they have these values.
    defaults={
        "stretch": 0.1,
        "stretch_evenly": False,
        "encoder": "points",
        "cell_widths": (48, 80, 128),
        "cell_blocks": 2,
    },
    is_settings=True,
)
TRAINING_CONFIG = Schema(
    "the recipe",
    keys="epochs batch_size optimizer learning_rate beta_1 decay center_jitter_mm size_jitter simulated_share xla",
    is_settings=True,
)
POSE_RUN = Schema(
    "run.json",
    keys="architecture recipe data init seed",
    renamed={"recipe": "training_config"},
    nested={"architecture": MODEL_CONFIG, "recipe": TRAINING_CONFIG},
    ignores_unknown_keys=True,
)
