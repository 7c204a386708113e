import pytest

from tfedge import InputError
from tfedge.cli.options import parse_overrides
from tfhand.settings import get_fine_tuning_configs, get_preset
from tfpalm.settings import PalmConfig


def test_overrides_are_parsed_from_text():
    arguments = ["centroids=[64,16]", "learning-rate=1e-2", "window_mm=300", "xla=False", "search=exact"]
    architecture, training_config = get_preset("lite", **parse_overrides(arguments))
    assert (architecture.centroids, architecture.window_mm, architecture.search) == ((64, 16), 300, "exact")
    assert (training_config.learning_rate, training_config.xla) == (0.01, False)


@pytest.mark.parametrize(
    "text", ["batch_size=0", "batch_size=2.5", "learning_rate=fast", "learning_rate=-1", "epochs=NaN", "colour=red"]
)
def test_invalid_setting_error_names_field(text):
    for create_config in (lambda **overrides: get_preset("lite", **overrides), PalmConfig.from_overrides):
        with pytest.raises(InputError, match=text.split("=")[0]):
            create_config(**parse_overrides([text]))


@pytest.mark.parametrize("text", ["xla=off", "centroids=64", "centroids=[64]", "encoder_widths=[8,8,8]", "crop=box"])
def test_invalid_hand_setting_error_names_field(text):
    with pytest.raises(InputError, match=text.split("=")[0]):
        get_preset("lite", **parse_overrides([text]))


@pytest.mark.parametrize(
    ("frame_count", "learning_rate", "simulated_fraction"), [(40, 2e-4, 0.87), (1000, 1e-3, 0.35), (9000, 1e-3, 0.35)]
)
def test_fine_tuning_is_scaled_down_for_few_frames(frame_count, learning_rate, simulated_fraction):
    _, config = get_fine_tuning_configs(get_preset("voting")[0], frame_count)
    assert (config.learning_rate, config.simulated_share) == pytest.approx((learning_rate, simulated_fraction))
