"""`.onnx` models in the commands, on onnxruntime's CPU provider. Its GPU providers are mocked."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import tfhand
import tfpalm
from helpers import (
    ENROLLED_SUBJECTS,
    PRESENTED_SUBJECTS,
    ROOT,
    SAMPLE_CAMERA_TEXT,
    get_photo_path,
    parse_json_lines,
    run_command,
)
from tfedge import HandTracker, InputError, PalmModel, PalmRecognizer, read_depth
from tfedge.cli.inspection import open_model
from tfedge.hands.sample_data import SAMPLE_CAMERA, SAMPLE_FRAME
from tfedge.palms.acquisition.cropping import crop_rotated_roi
from tfedge.palms.acquisition.landmarks import RotatedRoi
from tfedge.palms.encoder import encode_images
from tfedge.palms.matching.block_matcher import compute_score_matrix
from tfhand.models.keras_runner import KerasRunner
from tfpalm.layers.skin_lines import SkinLines
from tfpalm.models.feature_map import compute_feature_map
from tfpalm.models.loading import load_locator, load_network

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("onnx")]


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("onnx")
    assert tfhand.export("shipped", directory / "hand.onnx")["drift_mm"] < 0.1
    assert tfpalm.export("shipped", directory / "palm.onnx")["cosine_to_keras"] > 0.9999
    assert json.loads(onnx.load(directory / "palm.landmarks.onnx").metadata_props[0].value)["preprocessing"] == 2
    return directory


@pytest.fixture
def model_directory(export_directory, tmp_path):
    return Path(shutil.copytree(export_directory, tmp_path / "models"))


def test_watch_decisions_are_equal_for_onnx_and_tflite(model_directory, enrolled_recognizer, presentation_video):
    gallery = "--gallery", enrolled_recognizer.gallery.path
    argv = "tfpalm", "identify", "--watch", presentation_video, "--allow-2d", *gallery
    tflite = parse_json_lines(run_command(*argv))
    from_onnx = parse_json_lines(run_command(*argv, "--model", model_directory / "palm.onnx"))
    expected = [f"staff {subject}" if subject in ENROLLED_SUBJECTS else None for subject in PRESENTED_SUBJECTS]
    assert [event["name"] for event in from_onnx] == [event["name"] for event in tflite] == expected
    assert np.mean([abs(a["score"] - b["score"]) for a, b in zip(from_onnx, tflite, strict=True)]) < 0.06


@pytest.fixture(scope="module")
def stage_inputs(palm_photo_directory):
    """The input of each network for two images each of four subjects."""
    model, inputs_by_stage = PalmModel(), {stage: [] for stage in ("find", "landmarks", "prepare", "embed")}
    for subject, index in np.ndindex(4, 2):
        image = Image.open(get_photo_path(palm_photo_directory, subject, index)).convert("L")
        features = model.encode(np.asarray(image))
        inputs_by_stage["find"].append({"view": crop_rotated_roi(image, RotatedRoi(319.5 + 239.5j, 320), 96)})
        inputs_by_stage["landmarks"].append({"view": crop_rotated_roi(image, features.hand.roi, 96)})
        inputs_by_stage["prepare"].append({"pixels": crop_rotated_roi(image, features.roi, 120)})
        inputs_by_stage["embed"].append({"image": np.float32(features.image[..., None])})
    return inputs_by_stage


def run_keras_stage(stage, batch):
    if stage == "embed":
        return {"code": compute_feature_map(load_network("shipped"), batch, 120)}
    return (SkinLines() if stage == "prepare" else load_locator(stage))(batch)


# The limit on each value, against the `.tflite`. Its `prepare` is float32; the rest is int8, and these limits are
# about twice the largest quantization error measured.
@pytest.mark.parametrize(
    ("stage", "tflite_tolerances"),
    [
        ("find", {"points": 0.02, "verdict": 0.07}),
        ("landmarks", {"points": 0.03, "verdict": 0.03}),
        ("prepare", {"image": 1e-3, "area": 1e-4, "sharpness": 1e-4, "grain": 1e-4}),
        ("embed", {"code": 0.25}),
    ],
)
def test_palm_stage_equals_keras_and_tflite_on_identical_inputs(
    export_directory, stage_inputs, stage, tflite_tolerances
):
    calls, runners = (
        stage_inputs[stage],
        [open_model(model)[0] for model in (export_directory / "palm.onnx", "shipped-palm")],
    )
    from_keras = run_keras_stage(stage, np.array([value for inputs in calls for value in inputs.values()]))
    for index, inputs in enumerate(calls):
        from_onnx, from_tflite = (runner(stage, **inputs) for runner in runners)
        assert from_onnx.keys() == from_tflite.keys() == tflite_tolerances.keys()
        for name, value in from_onnx.items():
            np.testing.assert_allclose(value, from_keras[name][index], rtol=0, atol=1e-4, err_msg=name)
            np.testing.assert_allclose(value, from_tflite[name], rtol=0, atol=tflite_tolerances[name], err_msg=name)


def test_every_onnx_score_equals_the_tflite_score_on_identical_images(export_directory, stage_inputs):
    images = np.array([inputs["image"] for inputs in stage_inputs["embed"]])
    from_onnx, from_tflite = (
        encode_images(open_model(m)[0], images) for m in (export_directory / "palm.onnx", "shipped-palm")
    )
    # Templates are enrolled with the `.tflite`, and probes come from either file.
    np.testing.assert_allclose(
        compute_score_matrix(from_onnx, from_tflite), compute_score_matrix(from_tflite, from_tflite), atol=0.03
    )


def test_palm_matching_signatures_equal_tflite(export_directory, stage_inputs):
    from_onnx, from_tflite = (open_model(model)[0] for model in (export_directory / "palm.onnx", "shipped-palm"))
    template_image, image = (inputs["image"] for inputs in stage_inputs["embed"][:2])
    template, code = (from_tflite("embed", image=value)["code"] for value in (template_image, image))
    pair, fusion = {"probe": code, "template": template}, {"template": template, "count": np.int32([2]), "code": code}
    frame = {**fusion, "template_image": template_image, "image": image}
    for name, inputs in {"match": pair, "realign": pair, "fuse": fusion, "fuse_frame": frame}.items():
        for key, expected in from_tflite(name, **inputs).items():
            np.testing.assert_allclose(from_onnx(name, **inputs)[key], expected, atol=1e-4, err_msg=name)


def test_hand_signatures_equal_keras_on_identical_inputs(export_directory):
    runner, metadata = open_model(export_directory / "hand.onnx")
    functions = KerasRunner(tfhand.load_pose_model("shipped"), tfhand.load_detector("shipped")).functions
    for signature, inputs in metadata.build_sample_inputs().items():
        expected = functions[signature]({name: np.float32(value)[None] for name, value in inputs.items()})
        for name, value in runner(signature, **inputs).items():
            tolerance = 0.02 if name in ("joints", "next_center", "centers") else 1e-3
            np.testing.assert_allclose(value, expected[name][0], rtol=0, atol=tolerance, err_msg=f"{signature}: {name}")


def test_gallery_embeds_all_onnx_signature_files(model_directory, palm_photo_directory, tmp_path):
    gallery = "--gallery", tmp_path / "g.db"
    references = [get_photo_path(palm_photo_directory, 0, index) for index in (0, 1)]
    run_command("tfpalm", "enroll", "ada", *references, "--model", model_directory / "palm.onnx", *gallery)
    shutil.rmtree(model_directory)
    assert PalmRecognizer(None, tmp_path / "g.db").model.file.is_onnx
    probes = get_photo_path(palm_photo_directory, 0, 2), get_photo_path(palm_photo_directory, 2, 0)
    events = parse_json_lines(run_command("tfpalm", "identify", *probes, *gallery, "--json"))
    assert [event["name"] for event in events] == ["ada", None]


def test_calibrate_writes_threshold_to_model_copy_or_gallery(
    model_directory, palm_photo_directory, enrolled_recognizer
):
    def get_fmr(model):
        return model.metadata.get_calibration("photo").fmr

    # 12 subjects do not replace the bundled subject count, so the new rate is what shows the write.
    calibrate_argv = "tfpalm", "calibrate", model_directory / "palm.onnx", palm_photo_directory, "--fmr", 1e-5
    parts = sorted(model_directory.glob("palm.*.onnx"))
    original_parts = [part.read_bytes() for part in parts]
    assert "ends in .onnx" in run_command(*calibrate_argv, "--out", model_directory / "copy.tflite").stderr
    (model_directory / "copy.find.onnx").write_text("another's")
    assert (
        "copy.find.onnx: already exists" in run_command(*calibrate_argv, "--out", model_directory / "copy.onnx").stderr
    )
    run_command(*calibrate_argv, "--out", model_directory / "copy.onnx", "--force")
    run_command(*calibrate_argv, "--gallery", enrolled_recognizer.gallery.path)
    gallery_model = PalmRecognizer(None, enrolled_recognizer.gallery.path).model
    assert get_fmr(PalmModel(model_directory / "copy.onnx")) == get_fmr(gallery_model) == 1e-5
    assert get_fmr(PalmModel(model_directory / "palm.onnx")) == get_fmr(PalmModel()) != 1e-5
    assert parse_json_lines(run_command(*calibrate_argv, "--json"))[0]["people"] == 12
    assert get_fmr(PalmModel(model_directory / "palm.onnx")) == 1e-5
    assert [part.read_bytes() for part in parts] == original_parts


def test_hand_commands_match_tflite_joints(export_directory, recording_directory):
    predict_argv = "tfhand", "predict", SAMPLE_FRAME, "--camera", SAMPLE_CAMERA_TEXT, "--json", "--model"
    from_onnx, from_tflite = (
        parse_json_lines(run_command(*predict_argv, m))[0]["hands"][0]
        for m in (export_directory / "hand.onnx", "shipped")
    )
    assert (
        from_onnx["side"] == "right"
        and np.linalg.norm(np.subtract(from_onnx["joints"], from_tflite["joints"]), axis=1).mean() < 2
    )
    from_onnx, from_tflite = (
        tfhand.evaluate(model, recording_directory, crop="labels")
        for model in (export_directory / "hand.onnx", "shipped")
    )
    assert from_onnx["mean_error_mm"] == pytest.approx(from_tflite["mean_error_mm"], rel=0.1)


def test_inspect_bench_vectors_and_evaluate_accept_onnx(export_directory, palm_photo_directory, tmp_path):
    (report,) = parse_json_lines(run_command("tfedge", "inspect", export_directory / "hand.onnx", "--json"))
    assert report["signatures"]["pose"]["inputs"]["window"] == [1, 80, 80] and report["ops"]["Conv"]
    assert report["tells_side"] and report["training_data"]["simulated"]
    (times,) = parse_json_lines(
        run_command("tfedge", "bench", export_directory / "palm.onnx", "--repeats", 1, "--json")
    )
    assert times["runtime"] == "onnxruntime" and "photograph_to_code" in times["median_ms"]
    run_command("tfedge", "vectors", export_directory / "palm.onnx", "--out", tmp_path / "vectors")
    assert "embed" in json.loads((tmp_path / "vectors" / "vectors.json").read_text())
    result = run_command("tfpalm", "evaluate", export_directory / "palm.onnx", palm_photo_directory, "--json")
    assert parse_json_lines(result)[0]["rank1"] == 1


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: flip_bit(directory / "palm.onnx"), "damaged"),
        (lambda directory: flip_bit(directory / "palm.find.onnx"), r"part \.find\.onnx is damaged"),
        (lambda directory: (directory / "palm.prepare.onnx").unlink(), r"needs its part palm\.prepare\.onnx"),
        (
            lambda directory: shutil.copy(directory / "hand.detect.onnx", directory / "palm.find.onnx"),
            "of another export",
        ),
        (lambda directory: shutil.copy(directory / "palm.find.onnx", directory / "palm.onnx"), "one part of a model"),
        (lambda directory: shutil.copy(ROOT / "LICENSE", directory / "palm.onnx"), r"not an \.onnx file"),
    ],
)
def test_corrupt_or_incomplete_model_error_names_file(model_directory, corrupt, message):
    corrupt(model_directory)
    with pytest.raises(InputError, match=rf"palm\.onnx: .*{message}"):
        PalmModel(model_directory / "palm.onnx")


def test_legacy_files_without_signature_list_load(model_directory):
    for path in model_directory.glob("hand.*"):
        model = onnx.load(path)
        fields = json.loads(model.metadata_props[0].value)
        legacy_fields = {
            key: value for key, value in fields.items() if key not in ("graphs", "digests", "checksum", "is_part")
        }
        model.metadata_props[0].value = json.dumps(legacy_fields | {"format": 1})
        onnx.save(model, path)
    assert open_model(model_directory / "hand.onnx")[0].get_shapes().keys() == {"pose", "detect", "points"}


def test_unsupported_device_error_suggests_alternative(export_directory):
    for model, device, message in (
        ("shipped", "cuda", r"cuda runs only \.onnx models; write one with `tfhand export`"),
        (export_directory / "hand.onnx", "gpu", "expected cpu, cuda, tensorrt or auto"),
        (export_directory / "hand.onnx", "tensorrt", "no TensorrtExecutionProvider; install onnxruntime-gpu"),
    ):
        with pytest.raises(InputError, match=message):
            HandTracker(model=model, device=device)
    (report,) = parse_json_lines(run_command("tfedge", "devices", export_directory / "hand.onnx", "--json"))
    assert report["auto"] == "cpu" == open_model(export_directory / "hand.onnx", device="auto")[0].device
    assert not report["cuda"]["works"] and "onnxruntime" in report["runtimes"]


# A mock session that runs on the CPU for any provider, records the request, and injects the fault named by FAULT.
MOCK_SESSION_SCRIPT = """
import json, os, onnxruntime

class Session(onnxruntime.InferenceSession):
    def __init__(self, graph, options, providers):
        super().__init__(graph, options, ["CPUExecutionProvider"])
        self.on_gpu = len(providers) > 1 and os.environ["FAULT"] != "falls back"
        if self.on_gpu and os.environ["FAULT"] == "lacks a library":
            raise RuntimeError("libcudnn.so.9: cannot open shared object file")
        self.provider = providers[0][0] if self.on_gpu else "CPUExecutionProvider"
        if self.on_gpu:
            with open(os.environ["REQUEST"], "w") as file:
                json.dump([providers, os.environ.get("NVIDIA_TF32_OVERRIDE")], file)

    def get_providers(self):
        return [self.provider]

    def run(self, names, inputs):
        return [value + 5 * (self.on_gpu and os.environ["FAULT"] == "offset") for value in super().run(names, inputs)]

onnxruntime.InferenceSession, onnxruntime.preload_dlls = Session, lambda: None
"""


@pytest.fixture
def read_gpu_request(monkeypatch, tmp_path):
    """Mock the GPU providers here and in the probe's child process. Return a function that reads the last request."""
    import onnxruntime

    providers = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    (tmp_path / "sitecustomize.py").write_text(MOCK_SESSION_SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    for name, value in {"FAULT": "", "REQUEST": tmp_path / "request.json", "NVIDIA_TF32_OVERRIDE": 1}.items():
        monkeypatch.setenv(name, str(value))
    for name in ("InferenceSession", "preload_dlls"):
        monkeypatch.setattr(onnxruntime, name, getattr(onnxruntime, name))
    exec(MOCK_SESSION_SCRIPT, {})
    return lambda: json.loads((tmp_path / "request.json").read_text())


def test_gpu_providers_use_float32_without_tf32(export_directory, read_gpu_request):
    assert open_model(export_directory / "hand.onnx", device="cuda")[0].device == "cuda"
    assert read_gpu_request()[0][0] == ["CUDAExecutionProvider", {"use_tf32": 0}]
    open_model(export_directory / "hand.onnx", device="tensorrt")
    ((name, options), cuda, _), override = read_gpu_request()
    assert name == "TensorrtExecutionProvider" and not options["trt_fp16_enable"]
    assert override == "0" and cuda[1] == {"use_tf32": 0}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("offset", "differ from the CPU's"),
        ("falls back", "failed to start"),
        ("lacks a library", "libcudnn.so.9 is not"),
    ],
)
def test_gpu_with_wrong_outputs_or_failed_start_is_rejected(
    export_directory, read_gpu_request, monkeypatch, fault, message
):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(InputError, match=f"cannot run on the GPU: .*{message}"):
        open_model(export_directory / "hand.onnx", device="cuda")
    assert open_model(export_directory / "hand.onnx", device="auto")[0].device == "cpu"


def test_onnx_track_signature_follows_a_hand_as_the_tracker_does(export_directory):
    (run, _), tracker = open_model(export_directory / "hand.onnx"), HandTracker(SAMPLE_CAMERA)
    depth, state = (np.zeros(run.get_shapes()["track"]["inputs"][name][1], np.float32) for name in ("depth", "state"))
    for frame in (np.roll(read_depth(SAMPLE_FRAME), shift, axis=1) for shift in range(0, 40, 10)):
        depth[: frame.size] = frame.ravel()
        size, camera = np.int32([640, 480, 640]), np.float32(SAMPLE_CAMERA.values)
        outputs = run("track", depth=depth, size=size, camera=camera, state=state)
        state = outputs["state"]
        assert outputs["side"] == 1 and np.linalg.norm(outputs["joints"] - tracker(frame)[0].joints, axis=1).mean() < 3


def test_missing_converter_is_reported_before_the_model_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(InputError, match=r"tfhand\[onnx\]"):
        tfpalm.export(tmp_path / "missing.keras", tmp_path / "m.onnx")
