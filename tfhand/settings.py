"""The settings of HandFoldingNet and of its training."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tfedge.errors import InputError
from tfedge.hands.roi import DepthCropConfig
from tfedge.settings_validation import check_fields, check_setting_names
from tfhand.encoder_settings.base import EncoderSettings
from tfhand.encoder_settings.points import PointEncoderSettings
from tfhand.encoder_settings.votes import VotingEncoderSettings
from tfhand.schema import MODEL_CONFIG

_ENCODER_SETTINGS = {"points": PointEncoderSettings(), "votes": VotingEncoderSettings()}


@dataclass(frozen=True)
class ModelConfig:
    """The model's hyperparameters. The defaults are those of the authors' released network.

    Tuples of three or four have one entry per encoder level, then one for the local folds where it applies. The paper's
    ablations are `local_folds` (Table 3), `local_features` and `spatial_dependency` (Table 4), and `feature_level`
    (Table 5: 0 for the input, 1 or 2 for an encoder level).

    `encoder` is "points", the paper's PointNet++, or "votes", a U-Net whose cells vote for the joints. "votes" uses
    `cell_widths` and `cell_blocks`, takes its embedding width from the last of `local_widths`, and ignores the settings
    of sampling, the bounding box and its augmentation. `student_widths` adds a student to it: a second network with
    those `cell_widths`, which is distilled from the first and tracks confident hands faster.
    """

    window_pixels: int = 128
    window_mm: float = 250.0
    crop: str = "cube"
    origin: str = "mean"
    passes: int = 1
    points: int = 1024
    normal_neighbours: int = 30
    centroids: tuple[int, int] = (512, 128)
    neighbours: tuple[int, int, int] = (64, 64, 64)
    radii_squared: tuple[float, float, float] = (0.015, 0.04, 0.16)
    search: str = "exact"
    encoder_widths: tuple[tuple[int, ...], ...] = ((32, 32, 128), (64, 64, 256), (128, 128, 512))
    global_widths: tuple[int, ...] = (256, 256, 128)
    template_waves: int = 0
    local_widths: tuple[int, ...] = (256, 256, 256)
    head_widths: tuple[int, ...] = (256, 256)
    after_max: int = 0
    local_folds: int = 2
    local_features: bool = True
    spatial_dependency: bool = True
    feature_level: int = 1
    verdict_width: int = 0
    turn_deg: float = 67.5
    half_turn: float = 0.5
    shift_mm: float = 10.0
    tilt_deg: float = 0.0
    stretch: float = 0.1
    stretch_evenly: bool = False
    encoder: str = "points"
    cell_widths: tuple[int, ...] = (48, 80, 128)
    cell_blocks: int = 2
    student_widths: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _convert_to_tuples(value))
        check_fields(self, _CHOICES, positive=("window_pixels", "window_mm", "points", "normal_neighbours"))
        if self.points > self.window_pixels**2:
            raise InputError(f"points: expected at most the window's {self.window_pixels**2} pixels, got {self.points}")
        self.encoder_settings.validate_config(self)

    @property
    def encoder_settings(self) -> EncoderSettings:
        """The constraints and defaults of the chosen `encoder`."""
        return _ENCODER_SETTINGS[self.encoder]

    @property
    def window(self) -> DepthCropConfig:
        return DepthCropConfig(self.window_pixels, self.window_mm)

    @classmethod
    def from_config(cls, config: "ModelConfig | dict[str, Any]") -> "ModelConfig":
        """Decode `config` from its stored form in a `.keras` file. A `ModelConfig` is returned unchanged."""
        return MODEL_CONFIG.decode(config, cls) if isinstance(config, dict) else config


_CHOICES: dict[str, tuple[Any, ...]] = {
    "encoder": tuple(_ENCODER_SETTINGS),
    "crop": ("ball", "cube"),
    "origin": ("mean", "center"),
    "passes": (1, 2),
    "search": ("exact", "runs"),
    "feature_level": (0, 1, 2),
}


def _convert_to_tuples(value: Any) -> Any:
    return tuple(map(_convert_to_tuples, value)) if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class TrainingConfig:
    """The training hyperparameters. The defaults are the paper's.

    Attributes:
        decay: "none", "cosine", or "step" (a factor of 10 at 75% of the steps).
        simulated_share: The fraction of hands drawn from the simulator, if it has all the skeleton's joints. It
            supplies the poses that a small recording lacks.
    """

    epochs: int = 80
    batch_size: int = 32
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    beta_1: float = 0.5
    decay: str = "step"
    center_jitter_mm: float = 8.0
    size_jitter: float = 0.0
    simulated_share: float = 0.0
    xla: bool = True

    def __post_init__(self) -> None:
        check_fields(self, {}, positive=("epochs", "batch_size"))


_FAST_TRAINING = TrainingConfig(
    epochs=150,
    optimizer="muon",
    learning_rate=7e-3,
    beta_1=0.9,
    decay="cosine",
    center_jitter_mm=10,
    size_jitter=0.35,
    simulated_share=0.35,
)
# The simulator generates unique samples from every viewpoint, so rotation augmentation would only make the task harder.
SIMULATION_OVERRIDES = {"turn_deg": 0.0, "half_turn": 0.0, "tilt_deg": 0.0}

STUDENT_WIDTHS = (32, 48, 80)
_FULL_FINE_TUNING_FRAMES = 1000

PRESETS = {
    "paper": (ModelConfig(), TrainingConfig()),
    "lite": (
        ModelConfig(
            window_pixels=88,
            window_mm=310.0,
            crop="ball",
            origin="center",
            points=512,
            normal_neighbours=20,
            centroids=(128, 32),
            neighbours=(16, 16, 16),
            radii_squared=(0.012, 0.05, 0.06),
            search="runs",
            encoder_widths=((32, 32, 64), (64, 64, 128), (128, 256, 384)),
            global_widths=(256, 192, 128),
            local_widths=(96, 64, 128),
            head_widths=(128,),
            after_max=1,
            template_waves=16,
            verdict_width=64,
            turn_deg=40.0,
            half_turn=0.1,
            shift_mm=0.0,
            tilt_deg=20.0,
        ),
        _FAST_TRAINING,
    ),
    "voting": (
        ModelConfig(
            encoder="votes",
            window_pixels=80,
            window_mm=260.0,
            points=2048,
            template_waves=32,
            local_widths=(64,),
            verdict_width=64,
        ),
        # XLA's convolutions are slower than TensorFlow's on a CPU.
        replace(_FAST_TRAINING, batch_size=64, xla=False),
    ),
}


def get_fine_tuning_configs(
    architecture: ModelConfig, frame_count: float = math.inf
) -> tuple[ModelConfig, TrainingConfig]:
    """Return `architecture` and the default configuration for fine-tuning a trained network that has it.

    A small `frame_count` of recorded frames would be memorized at the cost of all other cameras and poses. So below
    `_FULL_FINE_TUNING_FRAMES`, the learning rate and the recorded fraction of a batch fall with its square root.
    """
    strength = min(frame_count / _FULL_FINE_TUNING_FRAMES, 1) ** 0.5
    return architecture, replace(
        _FAST_TRAINING,
        epochs=30,
        learning_rate=1e-3 * strength,
        simulated_share=round(1 - (1 - _FAST_TRAINING.simulated_share) * strength, 2),
        xla=not architecture.encoder_settings.is_convolutional,
    )


def get_preset(name: str, **overrides: Any) -> tuple[ModelConfig, TrainingConfig]:
    """Return the model and training configurations of the preset `name`, with `overrides` applied."""
    if name not in PRESETS:
        raise InputError(f"preset: expected one of {', '.join(PRESETS)}, got {name!r}")
    return apply_overrides(*PRESETS[name], **overrides)


def apply_overrides(
    architecture: ModelConfig, training_config: TrainingConfig, **overrides: Any
) -> tuple[ModelConfig, TrainingConfig]:
    """Return copies of both configurations, with the fields named in `overrides` replaced."""
    check_setting_names(overrides, [*vars(architecture), *vars(training_config)])
    return (
        replace(architecture, **{name: overrides[name] for name in overrides.keys() & vars(architecture).keys()}),
        replace(training_config, **{name: overrides[name] for name in overrides.keys() & vars(training_config).keys()}),
    )
