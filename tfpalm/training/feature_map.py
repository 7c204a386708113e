"""Training of the feature-map network on simulated skin, mixed 1:1 with the user's palms if there are any."""

import keras
import numpy as np

from tfedge.palms.acquisition.landmarks import PALM_PIXELS, RotatedRoi
from tffit.fit import enter_training_scope, fit_model
from tffit.optimizers import create_optimizer
from tffit.run import Run
from tfpalm.datasets import PalmDataset, group_by_subject
from tfpalm.evaluation.metrics import Scores
from tfpalm.layers.skin_lines import SkinLines
from tfpalm.models.feature_map_trainer import FeatureMapTrainer
from tfpalm.models.inference import FeatureMapInference
from tfpalm.models.initial_weights import InitialWeights
from tfpalm.models.tmbnet import build_feature_map_network
from tfpalm.run_config import PalmRunConfig
from tfpalm.settings import PalmConfig
from tfpalm.simulation.imaging import compute_roi_coordinates, sample_bilinear
from tfpalm.simulation.skin import PATCH_PIXELS, CaptureConditions, SkinTextureBank, render_skin_patch, sample_patch_roi

PAIRS_PER_EPOCH = 4000
# The number of palms in a batch that share their principal creases. With only unrelated negatives, the network would
# encode just those creases, which real palms have in common.
_GROUP_SIZE = 8
_MAX_TEXTURE_COUNT = 3000
_MAX_VALIDATION_SAMPLES = 200
# The scale from a unit-contrast image back to log intensity.
_SKIN_CONTRAST = 0.035
_MAX_OFFSET_PIXELS = 16


def train_feature_map(
    run: Run, settings: PalmConfig, palms: PalmDataset, held_out: np.ndarray, initial_weights: InitialWeights | None
) -> keras.Model:
    """Train on the samples of `palms` outside the mask `held_out`, and return the inference network.

    The simulated half of each batch prevents overfitting to a small set of real palms.
    """
    assert settings.epochs and settings.learning_rate
    seed, batch_size = run.decode_config(PalmRunConfig).seed, settings.batch_size
    steps = max(PAIRS_PER_EPOCH // batch_size, 1)
    texture_bank = SkinTextureBank(seed, min(settings.epochs * PAIRS_PER_EPOCH // 20 + 1, _MAX_TEXTURE_COUNT))
    subjects = group_by_subject(palms.inputs[~held_out, ..., 0], palms.labels[~held_out]) if palms.modality else []

    def build_batch(batch_index: int, shard: slice) -> tuple[np.ndarray, np.ndarray]:
        # A subject appears at most once per batch, since a second pair would be a false negative.
        subject_indices = np.random.default_rng((seed, batch_index)).permutation(len(subjects))[: batch_size // 2]
        rows, pairs = range(batch_size)[shard], []
        groups = {row // _GROUP_SIZE for row in rows}
        group_conditions = {
            group: texture_bank.sample_conditions(np.random.default_rng((seed, batch_index, group, 1)))
            for group in groups
        }
        for row in rows:
            rng, conditions = np.random.default_rng((seed, batch_index, row, 2)), group_conditions[row // _GROUP_SIZE]
            pairs.append(
                _sample_real_pair(rng, subjects[subject_indices[row]], conditions)
                if row < len(subject_indices)
                else texture_bank.sample_pair(rng, conditions)
            )
        return np.array(pairs, np.float32), np.zeros(len(pairs), np.float32)

    def sync_inference_network() -> keras.Model:
        inference_network.set_weights(network.get_weights())
        return inference_network

    def compute_validation_metrics() -> dict[str, float]:
        images, labels = (values[held_out][:_MAX_VALIDATION_SAMPLES] for values in (palms.inputs, palms.labels))
        if not 1 < len(np.unique(labels)) < len(labels):
            return {}
        features = FeatureMapInference(settings).encode_inputs(sync_inference_network(), images)
        rates = Scores.from_features(features, labels).compute_summary()
        return {"val_eer": rates["eer"], "val_rank1": rates["rank1"]}

    # Built outside the mixed-precision policy.
    inference_network = build_feature_map_network()
    with enter_training_scope(seed):
        network = build_feature_map_network()
        if initial_weights:
            network.set_weights(initial_weights.network.get_weights())
        trainer = FeatureMapTrainer(network, settings.size / PALM_PIXELS, settings.projection == "mvp")
        optimizer = create_optimizer("muon", settings.learning_rate, "cosine", steps * settings.epochs)
        trainer.compile(optimizer, jit_compile=False)
        fit_model(run, trainer, build_batch, batch_size, steps, settings.epochs, measure=compute_validation_metrics)
    return sync_inference_network()


def generate_simulated_dataset(seed: int, count: int = 160) -> PalmDataset:
    """Generate two images of each of `count` simulated palms, to validate and export a run that has no data."""
    texture_bank, rngs = SkinTextureBank(seed + 1, count), [np.random.default_rng((seed, i, 3)) for i in range(count)]
    pixels = np.concatenate(
        [texture_bank.sample_pair(rng, texture_bank.sample_conditions(rng, PALM_PIXELS)) for rng in rngs]
    )
    images = keras.ops.convert_to_numpy(SkinLines()(pixels)["image"]).astype(np.float16)
    return PalmDataset(images, np.arange(2 * count) // 2, [str(i) for i in range(count)], [[]] * count, None, True)


def _sample_real_pair(rng: np.random.Generator, images: np.ndarray, conditions: CaptureConditions) -> np.ndarray:
    """Render the same patch from two of a palm's `images`, or twice from its only image, with new lighting."""
    first, second = (image.astype(np.float32) for image in images[np.resize(rng.permutation(len(images)), 2)])
    roi = sample_patch_roi(rng, PALM_PIXELS, PATCH_PIXELS, max_log_scale=0.1)
    roi = roi._replace(center=roi.center + complex(*rng.uniform(-14, 14, 2)))
    patch, unaligned_patch = (
        sample_bilinear(image, compute_roi_coordinates(roi, PATCH_PIXELS)) for image in (first, second)
    )
    aligned_roi = RotatedRoi(
        roi.center + _estimate_offset(patch, unaligned_patch) * roi.half_axis * 2 / PATCH_PIXELS, roi.half_axis
    )
    clean_conditions = conditions._replace(is_scan=False, blur=0, pattern=0 * patch, occlusion_intensity=0 * patch)
    patches = (patch, sample_bilinear(second, compute_roi_coordinates(aligned_roi, PATCH_PIXELS)))
    return np.array(
        [
            render_skin_patch(rng, _SKIN_CONTRAST * values, clean_conditions._replace(occlusion=values == 0))
            for values in patches
        ]
    )


def _estimate_offset(first: np.ndarray, second: np.ndarray) -> complex:
    """Return the translation from `first` to `second` as columns + rows * 1j, by cross-correlation."""
    correlation = np.fft.irfft2(np.fft.rfft2(second) * np.fft.rfft2(first).conj())
    shifts = np.arange(-_MAX_OFFSET_PIXELS, _MAX_OFFSET_PIXELS + 1)
    row, column = np.unravel_index(correlation[np.ix_(shifts, shifts)].argmax(), (len(shifts),) * 2)
    return complex(shifts[column], shifts[row])
