"""Training the pose network."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tfedge.errors import InputError
from tfedge.io.files import PathLike
from tfedge.shipped import SHIPPED
from tffit.dataset import create_dataset
from tffit.distribute import get_strategy
from tffit.fit import enter_training_scope, fit_model
from tffit.run import Run
from tfhand import settings
from tfhand.data.datasets import HandDataSource
from tfhand.models.hand_folding_net import HandFoldingNet
from tfhand.models.loading import load_pose_model
from tfhand.models.skeleton_template import build_skeleton_template
from tfhand.run_config import PoseRunConfig
from tfhand.training.batch_generators import BatchGenerator, RecordedBatchGenerator, SimulatedBatchGenerator


def train(
    data: HandDataSource | PathLike,
    out: PathLike,
    *,
    preset: str | None = None,
    init: PathLike | None = None,
    distill: bool | None = None,
    validation: float = 0.1,
    seed: int = 0,
    force: bool = False,
    **overrides: Any,
) -> Run:
    """Train HandFoldingNet, or resume the run in `out`.

    Args:
        data: Labeled recordings, or "simulated".
        out: The run directory.
        preset: "voting" (the default, and the bundled model's), "lite" or "paper".
        init: A run directory, a `.keras` file or "shipped" to fine-tune. Its skeleton may differ from the data's.
        distill: Whether to also train a narrower student network, which tracks confident hands about twice as fast. By
            default, only if `init` has one. It requires the preset "voting".
        validation: The fraction of the data to hold out.
        seed: The random seed.
        force: Whether to replace an existing run in `out`.
        **overrides: Fields of `ModelConfig` and `TrainingConfig`, such as `epochs` or `search`.

    Returns:
        The finished run.

    Raises:
        InputError: If an argument is invalid, `out` contains a different run, or training diverges.
    """
    # Loading weights initializes TensorFlow, and the distribution strategy must be created before that.
    get_strategy()
    initial_model = load_pose_model(init) if init else None
    if initial_model and preset:
        raise InputError("`init=` determines the architecture, so it cannot be combined with `preset=`")
    source = HandDataSource.from_argument(data)
    recordings = [] if source.is_simulator else source.find_recordings("train")
    frame_count = sum(1 for recording in recordings for _ in recording.iter_frames()) or math.inf
    base_configs = (
        settings.get_fine_tuning_configs(initial_model.architecture, frame_count)
        if initial_model
        else settings.get_preset(preset or "voting")
    )
    if distill is not None:
        widths = (base_configs[0].student_widths or settings.STUDENT_WIDTHS) if distill else ()
        overrides = {"student_widths": widths, **overrides}
    encoder_settings = base_configs[0].encoder_settings
    with enter_training_scope(seed, convolutional=encoder_settings.is_convolutional):
        if source.is_simulator:
            architecture, training_config = settings.apply_overrides(
                *base_configs, **{**settings.SIMULATION_OVERRIDES, **overrides}
            )
            generator: BatchGenerator = SimulatedBatchGenerator(architecture, training_config, seed)
        else:
            is_cluttered = recordings[0].layout in ("icvl", "nyu")
            scene_overrides = encoder_settings.cluttered_scene_overrides if is_cluttered else {}
            architecture, training_config = settings.apply_overrides(*base_configs, **{**scene_overrides, **overrides})
            generator = RecordedBatchGenerator(recordings, architecture, training_config, seed, validation)

        config = PoseRunConfig(architecture, training_config, generator.description, str(init) if init else None, seed)
        run = Run.start(out, config, force)
        examples = generator.build_export_examples()
        run.save_examples(**examples)
        fixed_positions: Mapping[str, Any] = (
            dict(zip(initial_model.skeleton.names, initial_model.template, strict=True)) if initial_model else {}
        )
        model = HandFoldingNet(
            architecture,
            generator.skeleton,
            build_skeleton_template(generator.skeleton, examples["joints"], fixed_positions),
        )
        if initial_model:
            try:
                model.copy_weights_from(initial_model)
            except ValueError as error:
                raise InputError(f"{init}: its weights do not fit the changed widths or number of folds") from error
            # A few epochs cannot train a student from scratch, so it is initialized from any trained one of the same
            # shape.
            if model.student and (initial_student := initial_model.student or load_pose_model(SHIPPED).student):
                with suppress(ValueError):
                    model.student.copy_weights_from(initial_student)
        model.compile_for_training(training_config, generator.steps * training_config.epochs)
        held_out = (
            create_dataset(generator.build_validation_batch, 0, generator.validation_steps)
            if generator.validation_steps
            else None
        )
        fit_model(
            run,
            model,
            generator.build_batch,
            training_config.batch_size,
            generator.steps,
            training_config.epochs,
            held_out,
        )
    return run
