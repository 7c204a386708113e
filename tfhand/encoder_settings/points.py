"""The settings of the encoder "points"."""

from tfedge.errors import InputError
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.thresholds import TrackingThresholds
from tfhand.encoder_settings.base import EncoderConfig, EncoderSettings


class PointEncoderSettings(EncoderSettings):
    """The constraints and defaults of the paper's PointNet++ encoder."""

    def __init__(self) -> None:
        self.is_convolutional = False
        self.crop_radius_factor = 1.0
        self.tracking_thresholds = TrackingThresholds()
        self.cluttered_scene_overrides = {"passes": 2}

    def validate_config(self, config: EncoderConfig) -> None:
        if config.student_widths:
            raise InputError(f"student_widths={config.student_widths}: a student needs the encoder `votes`")

    def requires_upright_roi(self, skeleton: Skeleton) -> bool:
        """Return False, since `OrientedBox` normalizes rotation and scale inside the model."""
        return False
