"""The signatures of a palm model file."""

from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any

import keras
import numpy as np

from tfedge.palms.acquisition.landmarks import PALM_PIXELS
from tfedge.runtime.model_file import ModelFile
from tfedge.runtime.runner import ModelRunner, TfliteRunner
from tfedge.runtime.tflite_merge import merge_signatures
from tfedge.shipped import SHIPPED
from tfexport.convert import Signature
from tfexport.onnx_linker import link_onnx
from tfexport.pipeline import UnlinkedPipelines, convert_pipelines
from tfexport.tflite_linker import link_tflite
from tfpalm.layers.skin_lines import SkinLines
from tfpalm.models import networks
from tfpalm.models.loading import load_locator
from tfpalm.pipelines.acquire import build_acquire_pipeline
from tfpalm.pipelines.matching import build_matching_pipelines
from tfpalm.simulation.locator_samples import LocatorSampleGenerator
from tfpalm.trained_model import TrainedModel

ACQUISITION_SIGNATURES = ("find", "landmarks", "prepare")
_MATCHING_SIGNATURES = ("match", "realign", "fuse", "fuse_frame")
PIPELINE_SIGNATURES = ("acquire", *_MATCHING_SIGNATURES)
_CALIBRATION_IMAGE_COUNT = 128


@dataclass(frozen=True)
class CompressionConfig:
    """Fine-tuning through tfmot before export: for int8 (`qat`), to prune (`sparsity`), or both."""

    qat: bool = False
    sparsity: float = 0.0
    steps: int = 300

    @property
    def changes_weights(self) -> bool:
        return self.qat or self.sparsity != 0


def build_embed_signature(trained_model: TrainedModel, compression: CompressionConfig) -> Signature:
    """Build the signature from an acquired image to `code`, or to `embedding` and a classifier's `probabilities`."""
    network, pipeline = networks.fold_batch_norm(trained_model.network), trained_model.pipeline
    train_images, rng = trained_model.examples["seen"], np.random.default_rng(0)
    examples = {"image": rng.permutation(train_images)[:_CALIBRATION_IMAGE_COUNT]}
    encoder: Any = networks.build_embedding_model(network)
    if compression.changes_weights:
        from tfexport.optimize import compress_model

        keras.utils.set_random_seed(0)
        augmentation = pipeline.build_compression_augmentation(str(trained_model.metadata.modality))

        def sample_batch() -> np.ndarray:
            images = train_images[rng.integers(len(train_images), size=16)]
            return pipeline.resize_inputs(networks.apply_augmentation(augmentation, images))

        encoder = compress_model(network, sample_batch, **asdict(compression))
    return Signature(lambda inputs: pipeline.compute_outputs(network, encoder, inputs["image"]), examples)


def build_acquisition_signatures() -> dict[str, Signature]:
    """Build the `find` and `landmarks` signatures from the bundled locators, and `prepare` from `SkinLines`."""

    def locate_hand(locator: keras.Model, inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = locator(inputs["view"])
        return {name: outputs[name] for name in ("points", "verdict")}

    generator, rng, signatures = LocatorSampleGenerator(1, 60), np.random.default_rng(0), {}
    for name, upright in (("find", False), ("landmarks", True)):
        images = np.array([generator.generate_sample(rng, upright)[0] for _ in range(_CALIBRATION_IMAGE_COUNT)])
        signatures[name] = Signature(partial(locate_hand, load_locator(name)), {"view": images})
    skin_lines, pixels = SkinLines(), rng.uniform(100, 110, (1, PALM_PIXELS, PALM_PIXELS))
    return {**signatures, "prepare": Signature(lambda inputs: skin_lines(inputs["pixels"]), {"pixels": pixels})}


def add_pipelines(networks: ModelRunner, reuses_bundled: bool) -> bytes:
    """Return the model of `networks`, which are `embed` and `ACQUISITION_SIGNATURES`, with `PIPELINE_SIGNATURES`.

    Their conversion is slow, so if `reuses_bundled`, those that fit the model are taken from the bundled file.
    """
    code_shape, bundled = _get_code_shape(networks), TfliteRunner(ModelFile.read(SHIPPED, "palm").content)
    is_same_shape = reuses_bundled and code_shape == _get_code_shape(bundled)
    if not isinstance(networks, TfliteRunner):
        matching = UnlinkedPipelines(bundled.content, _MATCHING_SIGNATURES)
        content = link_onnx(networks.content, _convert_acquire())
        return link_onnx(content, matching if is_same_shape else _convert_matching(code_shape))
    if reuses_bundled:
        reused_names = PIPELINE_SIGNATURES if is_same_shape else ["acquire"]
        content = merge_signatures(
            [(networks.content, ["embed", *ACQUISITION_SIGNATURES]), (bundled.content, reused_names)]
        )
    else:
        content = link_tflite(networks.content, _convert_acquire())
    return content if is_same_shape else link_tflite(content, _convert_matching(code_shape))


def _get_code_shape(runner: ModelRunner) -> tuple[int, ...]:
    return tuple(runner.get_shapes()["embed"]["outputs"]["code"])


@cache
def _convert_acquire() -> UnlinkedPipelines:
    return convert_pipelines({"acquire": build_acquire_pipeline()})


@cache
def _convert_matching(code_shape: tuple[int, ...]) -> UnlinkedPipelines:
    return convert_pipelines(build_matching_pipelines(code_shape))
