"""Small data sets in the exact formats of the real ones."""

import numpy as np
from PIL import Image
from scipy.io import savemat

from tfedge.io.camera import CAMERAS
from tfhand.data.datasets import NYU_JOINTS
from tfhand.simulation.examples import generate_hand_frame
from tfhand.simulation.scenes import SceneSampler

MSRA_ORDER = [0, *range(5, 21), 1, 2, 3, 4]
# The middle finger's MCP joint substitutes for the palm center.
ICVL_ORDER = [9, 2, 3, 4, 5, 6, 8, 9, 10, 12, 13, 14, 16, 17, 18, 20]


def generate_scenes(name, frame_count, seed=0):
    sampler = SceneSampler(np.random.default_rng(seed), 8)
    return [generate_hand_frame(sampler, CAMERAS[name]) for _ in range(frame_count)]


def format_row(values):
    return " ".join(f"{value:.3f}" for value in np.ravel(values))


def write_msra(root, subject_count=2, frame_count=4):
    for subject in range(subject_count):
        directory = root / f"P{subject}" / "1"
        directory.mkdir(parents=True)
        scenes = generate_scenes("msra", frame_count, subject)
        for i, (depth, joints) in enumerate(scenes):
            depth = np.where(np.abs(depth - joints[9, 2]) < 70, depth, 0)[10:230, 20:310]
            header = np.array([320, 240, 20, 10, 310, 230], "<i4")
            (directory / f"{i:06d}_depth.bin").write_bytes(header.tobytes() + depth.astype("<f4").tobytes())
        rows = [format_row(joints[MSRA_ORDER] * (1, -1, -1)) for _, joints in scenes]
        (directory / "joint.txt").write_text("\n".join([str(frame_count), *rows]) + "\n")
    return [joints[MSRA_ORDER] for _, joints in scenes]


def write_icvl(root, frame_count=4):
    scenes = [
        (np.roll(depth[:, ::-1], 1, axis=1), joints[ICVL_ORDER] * (-1, 1, 1))
        for depth, joints in generate_scenes("icvl", frame_count)
    ]
    for label_file, directory in (("Training/labels.txt", "201403121135"), ("Testing/test_seq_1.txt", "test_seq_1")):
        image_directory = (root / label_file).parent / "Depth" / directory
        image_directory.mkdir(parents=True)
        lines = []
        for i, (depth, joints) in enumerate(scenes):
            Image.fromarray(np.where(depth > 0, depth, 32001).astype(np.uint16)).save(
                image_directory / f"image_{i:04d}.png"
            )
            lines.append(f"{directory}/image_{i:04d}.png {format_row(CAMERAS['icvl'].project(joints))} \r\r\n")
        rotated = [f"45/{line}" for line in lines] if "Training" in label_file else []
        (root / label_file).write_bytes("".join(lines + rotated).encode())
    return [joints for _, joints in scenes]


def write_nyu(root, frame_count=3):
    scenes = generate_scenes("nyu", frame_count)
    for split in ("train", "test"):
        (root / split).mkdir(parents=True)
        uvd = np.ones((3, frame_count, 36, 3))
        for i, (depth, joints) in enumerate(scenes):
            rgb = np.stack([depth * 0, depth // 256, depth % 256], axis=-1).astype(np.uint8)
            Image.fromarray(rgb).save(root / split / f"depth_1_{i + 1:07d}.png")
            uvd[0, i, NYU_JOINTS] = CAMERAS["nyu"].project(joints[:14])
        savemat(root / split / "joint_data.mat", {"joint_uvd": uvd})
    return [joints[:14] for _, joints in scenes]


def write_cvar(root, frame_count=3):
    scenes = generate_scenes("cvar", frame_count)
    (root / "P1").mkdir(parents=True)
    lines = [str(frame_count)]
    for i, (depth, joints) in enumerate(scenes):
        Image.fromarray(np.where(depth > 0, depth, 32001).astype(np.uint16)).save(root / "P1" / f"{i:06d}_depth.png")
        lines.append(f"./CVAR/P1/{i:06d}_depth.png {format_row(CAMERAS['cvar'].project(joints[MSRA_ORDER]))} ")
    (root / "P1" / "joint.txt").write_text("\n".join(lines))
    return [joints[MSRA_ORDER] for _, joints in scenes]


WRITERS = {"msra": write_msra, "icvl": write_icvl, "nyu": write_nyu, "cvar": write_cvar}
