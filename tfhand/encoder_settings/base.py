"""The interface of an encoder's settings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

from tfedge.hands.skeleton import Skeleton
from tfedge.hands.thresholds import TrackingThresholds


class EncoderConfig(Protocol):
    """The fields of `ModelConfig` that an encoder constrains."""

    @property
    def window_pixels(self) -> int: ...

    @property
    def passes(self) -> int: ...

    @property
    def verdict_width(self) -> int: ...

    @property
    def cell_widths(self) -> tuple[int, ...]: ...

    @property
    def student_widths(self) -> tuple[int, ...]: ...


class EncoderSettings(ABC):
    """The constraints and defaults that depend on `ModelConfig.encoder`.

    Attributes:
        is_convolutional: Whether the network is a CNN. On a CPU, a CNN is faster in bfloat16 and without XLA.
        crop_radius_factor: The radius of depth that training needs, relative to half the window size.
        tracking_thresholds: The thresholds stored in an exported model.
        cluttered_scene_overrides: `ModelConfig` overrides for data sets in which the hand is not isolated.
    """

    is_convolutional: bool
    crop_radius_factor: float
    tracking_thresholds: TrackingThresholds
    cluttered_scene_overrides: Mapping[str, Any]

    @abstractmethod
    def validate_config(self, config: EncoderConfig) -> None:
        """Raise `InputError` if this encoder cannot be built from `config`."""

    @abstractmethod
    def requires_upright_roi(self, skeleton: Skeleton) -> bool:
        """Return whether the ROI must normalize the rotation and scale of a hand with this `skeleton`."""
