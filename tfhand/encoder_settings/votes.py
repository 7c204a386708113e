"""The settings of the encoder "votes"."""

from tfedge.errors import InputError
from tfedge.hands.skeleton import Skeleton
from tfedge.hands.thresholds import VOTING_THRESHOLDS
from tfhand.encoder_settings.base import EncoderConfig, EncoderSettings


class VotingEncoderSettings(EncoderSettings):
    """The constraints and defaults of the U-Net encoder whose cells vote for the joints."""

    def __init__(self) -> None:
        self.is_convolutional = True
        # The corners of a rotated ROI extend further, and so does an ROI that is scaled to a large hand.
        self.crop_radius_factor = 1.5
        self.tracking_thresholds = VOTING_THRESHOLDS
        self.cluttered_scene_overrides = {}

    def validate_config(self, config: EncoderConfig) -> None:
        if config.student_widths and len(config.student_widths) != len(config.cell_widths):
            raise InputError(
                f"student_widths: expected {len(config.cell_widths)} values, as cell_widths has, "
                f"got {config.student_widths}"
            )
        multiple = 2 ** (len(config.cell_widths) + 1)
        if config.window_pixels % multiple or not (config.verdict_width and config.cell_widths) or config.passes > 1:
            raise InputError(
                f"the encoder `votes` needs window_pixels to be a multiple of {multiple}, non-empty cell_widths, "
                "verdict_width > 0 and passes=1; start from `preset=` voting"
            )

    def requires_upright_roi(self, skeleton: Skeleton) -> bool:
        """Return whether `skeleton` has MediaPipe's joints, from which the ROI's rotation and scale are computed."""
        return skeleton.mediapipe_order is not None
