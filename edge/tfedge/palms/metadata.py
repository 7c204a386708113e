"""The metadata in a palm model file."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfedge.errors import InputError, add_error_context
from tfedge.hands.sample_data import load_sample_points
from tfedge.palms.acquisition.acquirer import SKIN_PREPROCESSING
from tfedge.palms.acquisition.cropping import crop_rotated_roi
from tfedge.palms.acquisition.landmarks import LOCATOR_INPUT_PIXELS, PALM_PIXELS
from tfedge.palms.acquisition.quality_thresholds import QualityThresholds
from tfedge.palms.embedding.projection import PROJECTION_PREPROCESSING, project_photo, project_scan
from tfedge.palms.matching.photo_thresholds import build_threshold_table
from tfedge.palms.matching.thresholds import ThresholdCalibration
from tfedge.palms.sample_data import SAMPLE_HAND_ROI, SAMPLE_PALM_ROI, load_sample_image
from tfedge.palms.schema import PALM_METADATA, encode_metadata, migrate_metadata
from tfedge.palms.training_files import TrainingFileDigests
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import Arrays
from tfedge.runtime.tflite_file import strip_metadata
from tfedge.schema import NewerFormatError

_MIN_DEVICE_COSINE = 0.995


@dataclass(frozen=True)
class PalmMetadata:
    """What a host needs to run a palm model, and the model's provenance.

    Attributes:
        size: The edge length of the network's input, in pixels.
        modality: "scan", "photo" or "heights", or None for a model that accepts all three.
        model_id: A hash of the weights and the preprocessing. A gallery belongs to one `model_id`.
        preprocessing: 1 for Basic Projection and a global embedding, 2 for palm lines and a feature map.
        calibrations: The threshold calibration for each modality that has one.
        cropped: The model was trained on crops of palms, and does not accept whole hands.
        shipped: The model was bundled with a release of this package.
        classes: A classifier's label for each of its outputs.
        pipeline: The constants for an app that calls `acquire` and `match`, or None if the file lacks those.
    """

    size: int
    modality: str | None
    model_id: str
    model: str = "tmbnet"
    preprocessing: int = PROJECTION_PREPROCESSING
    calibrations: dict[str, ThresholdCalibration] = field(default_factory=dict)
    quality_thresholds: QualityThresholds = field(default_factory=QualityThresholds)
    cropped: bool = False
    shipped: bool = False
    training_file_digests: TrainingFileDigests = field(default_factory=TrainingFileDigests)
    training_data: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    qat: bool = False
    sparsity: float = 0.0
    pipeline: dict[str, Any] | None = None

    @classmethod
    def from_file(cls, file: ModelFile) -> "PalmMetadata":
        """Decode the metadata of `file`. Raise `InputError` if it is damaged or from a newer release."""
        with add_error_context(file.path):
            metadata = PALM_METADATA.decode(migrate_metadata(file.fields), cls)
            if metadata.preprocessing not in (PROJECTION_PREPROCESSING, SKIN_PREPROCESSING):
                raise NewerFormatError.from_finding(f"preprocessing {metadata.preprocessing}")
            if file.fields["format"] == 1:
                _validate_format_1_weights(file, metadata)
            return metadata

    @property
    def has_feature_map(self) -> bool:
        """Whether the model outputs a feature map, and has the acquisition signatures."""
        return self.preprocessing == SKIN_PREPROCESSING

    def get_calibration(self, modality: str) -> ThresholdCalibration | None:
        """Return the calibration for `modality`, or None."""
        return self.calibrations.get(modality)

    def with_calibration(self, modality: str, calibration: ThresholdCalibration) -> "PalmMetadata":
        """Return a copy that has `calibration` for `modality`."""
        return replace(self, calibrations=self.calibrations | {modality: calibration})

    def to_json(self) -> dict[str, Any]:
        """Return the stored form."""
        stored = {"kind": "palm", **encode_metadata(self)}
        if self.pipeline:
            stored["pipeline"] = self.pipeline | {"matching": build_threshold_table(self.get_calibration("photo"))}
        return stored

    def build_sample_inputs(self) -> dict[str, Arrays]:
        """Return realistic inputs for each network, for timing a device and checking its outputs."""
        if not self.has_feature_map:
            return {"embed": {"image": project_scan(load_sample_points(), self.size)[..., None]}}
        image = load_sample_image()
        hand_crop = crop_rotated_roi(image, SAMPLE_HAND_ROI, LOCATOR_INPUT_PIXELS)
        palm_crop = crop_rotated_roi(image, SAMPLE_PALM_ROI, PALM_PIXELS)
        return {
            "embed": {"image": project_photo(palm_crop, PALM_PIXELS)[..., None]},
            "prepare": {"pixels": palm_crop},
            "find": {"view": hand_crop},
            "landmarks": {"view": hand_crop},
        }

    def compare_outputs(self, expected: Arrays, actual: Arrays) -> str | None:
        """Return a description of how `actual` deviates from `expected`, or None if they agree."""
        name = next(name for name in ("code", "embedding", "image", "points") if name in expected)
        expected_values, actual_values = expected[name].ravel(), actual[name].ravel()
        cosine = (
            expected_values @ actual_values / (np.linalg.norm(expected_values) * np.linalg.norm(actual_values) + 1e-20)
        )
        return None if cosine >= _MIN_DEVICE_COSINE else f"their `{name}` has a cosine of {cosine:.4f}"


def compute_model_id(content: bytes, preprocessing: int) -> str:
    """Hash `preprocessing` with `content`: a network's weights, or a converted model without its metadata."""
    return hashlib.sha256(content + str(preprocessing).encode()).hexdigest()


def _validate_format_1_weights(file: ModelFile, metadata: PalmMetadata) -> None:
    """Use `model_id` as a checksum, where the bytes that it was computed from can be reproduced."""
    is_repacked = file.fields["precision"] != "float32" and not metadata.qat
    if is_repacked and compute_model_id(strip_metadata(file.content), metadata.preprocessing) != metadata.model_id:
        raise InputError("the file is damaged: its weights are not those that it was exported with; copy it again")
