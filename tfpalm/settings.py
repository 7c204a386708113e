"""The settings of a palm model and of its training."""

from dataclasses import dataclass, fields
from typing import Any

from tfedge.settings_validation import check_fields, check_setting_names
from tfpalm.head_settings import HEAD_SETTINGS, HeadSettings

# A point-cloud baseline samples `SAMPLED_POINT_COUNT` of the `STORED_POINT_COUNT` points stored per scan.
SAMPLED_POINT_COUNT, STORED_POINT_COUNT = 1024, 8192
POINT_MODELS = ("pointnet", "pointnet2")
MODELS = ("tmbnet", "vgg16", "resnet50", "efficientnetb0", "mobilenetv2", *POINT_MODELS)
_CHOICES = {"model": MODELS, "projection": ("mvp", "basic"), "head": tuple(HEAD_SETTINGS)}


@dataclass(frozen=True)
class PalmConfig:
    """The configuration of a palm model and of its training.

    Attributes:
        head: "code", a feature map matched with shifts; "embedding", a global vector; or the paper's "softmax".
        dimensions: The length of the embedding.
        margin: The CosFace margin of the embedding.
        epochs: None selects a default for the head and the sample count.
    """

    model: str = "tmbnet"
    size: int = 120
    projection: str = "mvp"
    head: str = "code"
    dimensions: int = 256
    margin: float = 0.3
    epochs: int | None = None
    batch_size: int = 32
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        name = str(self.model).lower().replace("++", "2").replace("-", "").replace("_", "")
        object.__setattr__(self, "model", name)
        check_fields(self, _CHOICES, positive=("size", "dimensions", "epochs", "batch_size", "learning_rate"))
        self.head_settings.validate_network(self.model, self.size)

    @classmethod
    def from_overrides(cls, **values: Any) -> "PalmConfig":
        """Build a config from `values`. A baseline `model`, `dimensions` or `margin` implies the embedding head."""
        check_setting_names(values, [field.name for field in fields(cls)])
        is_baseline = cls(**{**values, "head": "embedding"}).model != "tmbnet"
        is_embedding = is_baseline or values.keys() & {"dimensions", "margin"}
        return cls(**{"head": "embedding" if is_embedding else "code", **values})

    @property
    def takes_points(self) -> bool:
        return self.model in POINT_MODELS

    @property
    def head_settings(self) -> HeadSettings:
        return HEAD_SETTINGS[self.head]
