"""The constraints and training defaults of each value of `PalmConfig.head`."""

from abc import ABC, abstractmethod

from tfedge.errors import InputError

_MIN_FEATURE_MAP_INPUT_SIZE, _MAX_FEATURE_MAP_INPUT_SIZE = 32, 256


class HeadSettings(ABC):
    """The settings that depend on the head."""

    def validate_network(self, model: str, size: int) -> None:  # noqa: B027
        """Raise `InputError` if this head cannot be built on `model` at the input size `size`."""

    @abstractmethod
    def get_default_epochs(self, sample_count: int, fine_tuning: bool) -> int: ...

    @abstractmethod
    def get_default_learning_rate(self, model: str, fine_tuning: bool) -> float: ...


class FeatureMapSettings(HeadSettings):
    def validate_network(self, model: str, size: int) -> None:
        if not (model == "tmbnet" and _MIN_FEATURE_MAP_INPUT_SIZE <= size <= _MAX_FEATURE_MAP_INPUT_SIZE):
            sizes = f"{_MIN_FEATURE_MAP_INPUT_SIZE} to {_MAX_FEATURE_MAP_INPUT_SIZE}"
            raise InputError(f"head: code requires tmbnet at a size of {sizes}, got {model} at {size}")

    def get_default_epochs(self, sample_count: int, fine_tuning: bool) -> int:
        return 2 if fine_tuning else 16

    def get_default_learning_rate(self, model: str, fine_tuning: bool) -> float:
        return 1e-3 if fine_tuning else 6e-3


class EmbeddingSettings(HeadSettings):
    def get_default_epochs(self, sample_count: int, fine_tuning: bool) -> int:
        return 15 if fine_tuning else int(min(max(160_000 / sample_count, 10), 50))

    def get_default_learning_rate(self, model: str, fine_tuning: bool) -> float:
        return 3e-4 if fine_tuning or model == "vgg16" else 4e-3


class ClassifierSettings(EmbeddingSettings):
    def get_default_epochs(self, sample_count: int, fine_tuning: bool) -> int:
        return 15 if fine_tuning else 110


HEAD_SETTINGS: dict[str, HeadSettings] = {
    "code": FeatureMapSettings(),
    "embedding": EmbeddingSettings(),
    "softmax": ClassifierSettings(),
}
