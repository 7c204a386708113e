"""Compare the bundled models as `.onnx` and `.tflite`: export time, command start-up, and call latency on the CPU."""

from functools import partial

from benchmarks.common.inputs import CAMERAS, create_populated_recognizer, generate_hand_image, generate_moving_hand
from benchmarks.common.timing import measure_interleaved_ms, print_table
from benchmarks.latency.calls import cycle_jobs
from benchmarks.latency.commands import BIN, measure_command
from benchmarks.latency.tracking import PATH_MM, track_clips
from tfedge import HandTracker, PalmRecognizer
from tfedge.cli.inspection import benchmark_model
from tfedge.hands.sample_data import SAMPLE_FRAME
from tfedge.palms.sample_data import SAMPLE_IMAGE

_FORMATS = ("tflite", "onnx")


def benchmark_formats(directory, reference_job):
    images_by_width = {width: [generate_hand_image(width, seed) for seed in range(20, 24)] for width in (640, 4000)}
    gallery = create_populated_recognizer(
        directory / "g.db", 1000, "photo", genuine_samples=images_by_width[640]
    ).gallery.path
    clips = [generate_moving_hand(CAMERAS[640], PATH_MM, 100)[0]]
    commands, jobs = [], {"reference": reference_job}
    for suffix in _FORMATS:
        hand, palm = directory / f"hand.{suffix}", directory / f"palm.{suffix}"
        steps = {
            "tfhand export shipped": ("--out", hand),
            "tfpalm export shipped": ("--out", palm),
            "tfhand predict": (SAMPLE_FRAME, "--camera", "476,476,319.5,239.5", "--model", hand),
            "tfpalm identify": (SAMPLE_IMAGE, "--gallery", gallery, "--model", palm),
            "tfedge inspect": (hand, "--json"),
            "tfedge devices": (hand,),
        }
        commands.append(
            [
                measure_command(BIN / name.split()[0], *name.split()[1:], *arguments)[0]
                for name, arguments in steps.items()
            ]
        )
        jobs[f"tracking {suffix}"] = partial(track_clips, [HandTracker(CAMERAS[640], hand)], clips)
        recognizer = PalmRecognizer(palm, gallery)
        for width, images in images_by_width.items():
            jobs[f"{width} {suffix}"] = cycle_jobs(partial(recognizer.identify, image) for image in images)

    times = measure_interleaved_ms(jobs)
    rows = [[f"`{name}`, s", *seconds] for name, *seconds in zip(steps, *commands, strict=True)]
    rows.append(["Tracking a moving hand, ms", *(times[f"tracking {suffix}"] / len(PATH_MM) for suffix in _FORMATS)])
    for width in images_by_width:
        name = f"A photograph of {width}x{width * 3 // 4} among 1,000, ms"
        rows.append([name, *(times[f"{width} {suffix}"] for suffix in _FORMATS)])
    for kind in ("hand", "palm"):
        columns = [benchmark_model(directory / f"{kind}.{suffix}", repeats=50)["median_ms"] for suffix in _FORMATS]
        rows += [[f"`tfedge bench`: `{name}`, ms", *(column[name] for column in columns)] for name in columns[0]]
    print_table([f"Reference model: {times['reference']:.2f} ms", "int8 .tflite", "float32 .onnx"], rows)
