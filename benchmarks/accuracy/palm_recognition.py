"""Accuracy of a palm model on real images and simulated scans, and under perturbations that all subjects share."""

import contextlib
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageOps

from benchmarks.baselines.compcode import compute_compcodes
from benchmarks.common import perturbations
from benchmarks.common.timing import FORMAT1_PALM_MODEL, print_table
from tfedge import InputError, PalmModel, PalmRecognizer
from tfedge.palms.acquisition.reader import Capture
from tfedge.palms.encoder import encode_images
from tfedge.palms.enrollment.directory_dataset import find_palm_files
from tfedge.palms.fixed_patterns import estimate_pattern
from tfedge.palms.gallery.store import EnrolledPalm
from tfedge.palms.matching.index import GalleryIndex
from tfedge.palms.search import search_gallery
from tfedge.palms.types import PalmFeatures
from tfpalm.evaluation.metrics import Scores
from tfpalm.simulation.scans import generate_subject_scans

ENROLLEE_COUNT = 20
ERROR_RATE_COLUMNS = ["failures to acquire", "rank-1", "EER", "false matches", "false non-matches"]
ACCEPTANCE_COLUMNS = ["genuine accepted", "impostors accepted", "impostors accepted, gallery of 1"]


class BenchmarkData:
    """Loads the test split of each data set, or the development split, on which the model and threshold were tuned."""

    def __init__(self, data_directory, use_development_set):
        self._directory, self._use_development_set = data_directory, use_development_set

    def load_tongji_session(self, session):
        palm_files = find_palm_files(self._directory / "tongji" / f"session{session}")
        palms = self._select_split(list(palm_files.values()), 100)
        return [[Image.open(path).convert("L") for path in paths] for paths in palms]

    def load_palmar_images(self):
        palms = self._select_split(list(find_palm_files(self._directory / "hands11k" / "palms").values()), 29)
        return [[Image.open(path).convert("RGB") for path in paths] for paths in palms]

    def load_dorsal_images(self):
        paths = self._select_split(sorted((self._directory / "hands11k" / "backs").iterdir()), 9)
        return [Image.open(path).convert("RGB") for path in paths]

    def simulate_scans(self, subject_count, scan_count, **options):
        seed = 11 if self._use_development_set else 13
        return [scans for _, scans in generate_subject_scans(subject_count, scan_count, seed, **options)]

    def _select_split(self, items, development_count):
        return items[:development_count] if self._use_development_set else items[development_count:]


@contextlib.contextmanager
def open_recognizer(model_path):
    """Yield a recognizer on an empty, temporary gallery."""
    with tempfile.TemporaryDirectory() as directory:
        recognizer = PalmRecognizer(model_path, Path(directory) / "gallery.db")
        # A durable write for each decision would take most of the time.
        recognizer.gallery.log.record_event = lambda *_, **__: None
        yield recognizer


def perturb_samples(palms, perturb=lambda sample, rng: sample):
    rng = np.random.default_rng(0)
    return [[np.asarray(perturb(sample, rng)) for sample in samples] for samples in palms]


def acquire_rois(model, palms, modality):
    """Return the ROI image of each sample of `palms`, all zeros after a failure to acquire, and its palm's index."""
    images = []
    for sample in (sample for samples in palms for sample in samples):
        try:
            values = sample if modality == "scan" else model.reader.read(sample).values
            images.append(model.acquire(Capture(modality, values)).image[..., None])
        except InputError:
            images.append(np.zeros((120, 120, 1), np.float32))
    return np.array(images), np.repeat(np.arange(len(palms)), list(map(len, palms)))


def compute_rejection_rate(probe_images, features_and_labels, calibration, modality, cropped):
    """Return the fraction of mated pairs that `verify` rejects, without its comparison of the mirror image."""
    (templates, template_labels), (probes, probe_labels) = features_and_labels[:2], features_and_labels[-2:]
    rejected = []
    for index, (image, feature_map, label) in enumerate(zip(probe_images, probes, probe_labels, strict=True)):
        is_mated = template_labels == label
        # Within one set, each pair counts once.
        is_mated[: index + 1] &= templates is not probes
        pattern = estimate_pattern(image[..., 0], cropped)
        probe = PalmFeatures(feature_map, modality, pattern=pattern, image=image if modality == "photo" else None)
        for template in templates[is_mated]:
            palms = [EnrolledPalm("", template)]
            is_acquired = not pattern.dominant and feature_map.any() and template.any()
            rejected.append(
                not (is_acquired and search_gallery(probe, GalleryIndex([template]), palms, calibration).is_match)
            )
    return np.mean(rejected)


def compute_error_rates(model, roi_sets, modality, encode_baseline=None):
    """Return the cells of `ERROR_RATE_COLUMNS`. With `encode_baseline` there is no threshold, so the last two are None.

    Args:
        roi_sets: Results of `acquire_rois`: one set to compare with itself, or the references and then the probes.
    """
    features_and_labels, failure_count = [], 0
    for images, labels in roi_sets:
        is_acquired = images.any(axis=(1, 2, 3))
        acquired_features = (encode_baseline or partial(encode_images, model.run))(images[is_acquired])
        features = np.zeros((len(images), *acquired_features.shape[1:]), np.float32)
        features[is_acquired] = acquired_features
        features_and_labels += [features, labels]
        failure_count += int((~is_acquired).sum())
    calibration = model.metadata.get_calibration(modality)
    threshold = None if encode_baseline else calibration.get_threshold()[0]
    summary = Scores.from_features(*features_and_labels).compute_summary(threshold)
    if threshold:
        summary["fnmr"] = compute_rejection_rate(
            roi_sets[-1][0], features_and_labels, calibration, modality, model.cropped
        )
    rates = [summary[name] for name in ("rank1", "eer", "fmr", "fnmr")]
    return [
        f"{failure_count} of {sum(len(labels) for _, labels in roi_sets):,}",
        *(None if rate is None else f"{100 * rate:.4g}%" for rate in rates),
    ]


def identify_sample(recognizer, sample):
    """Return the name that `sample` is accepted under, or None."""
    with contextlib.suppress(InputError):
        return recognizer.identify(sample).name


def format_count(outcomes):
    return f"{sum(outcomes)} of {len(outcomes):,}"


def attempt_genuine(recognizer, enrollees):
    """Return whether each sample of `enrollees` but the first, which is enrolled, is accepted under the right name."""
    return [
        identify_sample(recognizer, sample) == str(subject)
        for subject, samples in enumerate(enrollees)
        for sample in samples[1:]
    ]


def attempt_impostors(recognizer, impostor_samples):
    """Return whether each of `impostor_samples` is accepted."""
    return [identify_sample(recognizer, sample) is not None for sample in impostor_samples]


def count_acceptances(model, palms, enrollee_count):
    """Return the cells of `ACCEPTANCE_COLUMNS`, with the first sample of the first `enrollee_count` palms enrolled.

    Each decision is that of `PalmRecognizer.compare_probe`, but without a gallery file, which is faster.
    """
    references, probes = [], []
    for subject, samples in enumerate(palms):
        for index, sample in enumerate(samples):
            if subject < enrollee_count and index == 0:
                with contextlib.suppress(InputError):
                    references.append(EnrolledPalm(str(subject), model.encode(sample).feature_map))
            elif isinstance(probe := next(model.encode_hands(sample)).result, PalmFeatures):
                probes.append((subject, probe))
    genuine_count = impostor_count = impostor_pair_count = 0
    if references and probes:
        calibration = model.metadata.get_calibration(probes[0][1].modality)
        templates = [palm.template for palm in references]
        gallery_index, single_indices = GalleryIndex(templates), [GalleryIndex([template]) for template in templates]
        for subject, probe in probes:
            best = search_gallery(probe, gallery_index, references, calibration)
            genuine_count += best.is_match and references[best.template_index].name == str(subject)
            if subject >= enrollee_count:
                impostor_count += best.is_match
                impostor_pair_count += sum(
                    search_gallery(probe, index, references[:1], calibration).is_match for index in single_indices
                )
    impostor_attempts = sum(map(len, palms[enrollee_count:]))
    return [
        f"{genuine_count} of {sum(map(len, palms[:enrollee_count])) - enrollee_count}",
        f"{impostor_count} of {impostor_attempts}",
        f"{impostor_pair_count} of {impostor_attempts * enrollee_count:,}",
    ]


def report_tongji(data, model_path):
    model = PalmModel(model_path, cropped=True)
    roi_sets = [acquire_rois(model, perturb_samples(data.load_tongji_session(session)), "photo") for session in (1, 2)]
    for name, encode_baseline in (("TMBNet", None), ("CompCode", compute_compcodes)):
        row = [name, *compute_error_rates(model, roi_sets, "photo", encode_baseline)]
        print_table(["Tongji, session 1 against session 2", *ERROR_RATE_COLUMNS], [row])


def report_hands11k(data, model_path):
    conditions = {
        "unperturbed": lambda image, rng: image,
        "rotated": perturbations.rotate_image,
        "mirrored": lambda image, rng: ImageOps.mirror(image),
        "rotated, on clutter": perturbations.paste_on_background,
        "rotated, on clutter, small": partial(perturbations.paste_on_background, scale=0.4),
        "at 640x480": lambda image, rng: image.resize((640, 480)),
    }
    model, rows, originals = PalmModel(model_path), [], data.load_palmar_images()
    for name, perturb in conditions.items():
        palms = perturb_samples(originals, perturb)
        (dorsal_images,) = perturb_samples([data.load_dorsal_images()], perturb)
        roi_sets = [acquire_rois(model, palms, "photo")]
        enrollees, impostor_samples = palms[::2], [sample for samples in palms[1::2] for sample in samples]
        with open_recognizer(model_path) as recognizer:
            for subject, samples in enumerate(enrollees):
                with contextlib.suppress(InputError):
                    recognizer.enroll(str(subject), samples[:1])
            outcomes = [
                attempt_genuine(recognizer, enrollees),
                attempt_impostors(recognizer, impostor_samples),
                attempt_impostors(recognizer, dorsal_images),
                acquire_rois(model, [dorsal_images], "photo")[0].any(axis=(1, 2, 3)),
            ]
        rows.append([name, *compute_error_rates(model, roi_sets, "photo")[:3], *map(format_count, outcomes)])
        if name == "unperturbed":
            baseline_rates = compute_error_rates(model, roi_sets, "photo", compute_compcodes)
            rows.append(["unperturbed, CompCode", *baseline_rates[:3], *[None] * 4])
    dorsal_columns = ["dorsal images accepted", "dorsal images acquired"]
    print_table(["11k Hands", *ERROR_RATE_COLUMNS[:3], *ACCEPTANCE_COLUMNS[:2], *dorsal_columns], rows)


def report_scans(data, model_path):
    model = PalmModel(model_path)
    roi_sets = [acquire_rois(model, data.simulate_scans(200, 5, hand="mixed", sizes=(0.75, 1.25)), "scan")]
    rows = [
        ["TMBNet", *compute_error_rates(model, roi_sets, "scan")],
        ["CompCode", *compute_error_rates(model, roi_sets, "scan", compute_compcodes)],
    ]
    print_table(["Simulated scans, left and right, 0.75 to 1.25 of adult size", *ERROR_RATE_COLUMNS], rows)


def report_perturbations(data, model_path, selects_patterns, name_filter=""):
    """Print the acceptance counts under the perturbations that are fixed patterns, or under all the others."""
    sessions = list(zip(*map(data.load_tongji_session, (1, 2)), strict=True))
    crops = [[first[0], second[0]] for first, second in sessions[:ENROLLEE_COUNT]]
    crops += [[second[0]] for _, second in sessions[ENROLLEE_COUNT:120]]
    hands = [[image.resize((640, 480)) for image in images] for images in data.load_palmar_images()]
    scans = data.simulate_scans(ENROLLEE_COUNT + 25, 2)
    pattern_names = {*perturbations.FIXED_PATTERNS, "strip of false skin", "stripes", "ripples"}
    model, crop_model = PalmModel(model_path), PalmModel(model_path, cropped=True)
    for title, palms, conditions, selected_model in (
        ("11k Hands", hands, perturbations.HAND_PERTURBATIONS, model),
        ("Simulated scans", scans, perturbations.SCAN_PERTURBATIONS, model),
        ("Tongji crops", crops, perturbations.CROP_PERTURBATIONS, crop_model),
        ("Simulated scans, format 1 model", scans, perturbations.SCAN_PERTURBATIONS, PalmModel(FORMAT1_PALM_MODEL)),
    ):
        enrollee_count = min(ENROLLEE_COUNT, len(palms) // 2)
        rows = [
            [name, *count_acceptances(selected_model, perturb_samples(palms, perturb), enrollee_count)]
            for name, perturb in conditions.items()
            if (name.removesuffix(perturbations.DIM_SUFFIX) in pattern_names) == selects_patterns
            and re.search(name_filter, f"{title}: {name}")
        ]
        print_table([title, *ACCEPTANCE_COLUMNS], rows)


SECTIONS = {
    "tongji": report_tongji,
    "hands11k": report_hands11k,
    "scans": report_scans,
    "oddities": partial(report_perturbations, selects_patterns=False),
    "patterns": partial(report_perturbations, selects_patterns=True),
}


def main(
    data: Annotated[Path, typer.Argument(help="The directory of the research data.")],
    sections: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(SECTIONS)}.")] = None,
    model: str = "shipped",
    study: Annotated[bool, typer.Option(help="Use the development set in place of the test set.")] = False,
    only: Annotated[str, typer.Option(help="A regular expression that selects perturbations by 'SET: NAME'.")] = "",
):
    reports = SECTIONS | {name: partial(SECTIONS[name], name_filter=only) for name in ("oddities", "patterns")}
    for name in sections or SECTIONS:
        reports[name](BenchmarkData(data, study), model)


if __name__ == "__main__":
    typer.run(main)
