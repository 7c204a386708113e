#!/usr/bin/env bash
# Runs the device install on aarch64 Python 3.10 under qemu, and compares its outputs with the host's.
# Needs `make test`'s .venv, micromamba, and Debian's qemu-user, libc6-arm64-cross and libstdc++6-arm64-cross.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
bin=$repo/.venv/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

micromamba create --quiet --yes --prefix ./python --channel conda-forge --platform linux-aarch64 python=3.10 >/dev/null
"$bin/uv" pip install --quiet --target packages --python-version 3.10 --python-platform aarch64-manylinux_2_34 "$repo[video]"

# LiteRT reads the processor's features from /proc/cpuinfo, which qemu would pass through from the host.
mkdir -p root/proc
ln -s /usr/aarch64-linux-gnu/lib root/lib
for core in $(seq 0 $(($(nproc) - 1))); do
  printf 'processor\t: %d\nFeatures\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm asimddp\n' "$core"
  printf 'CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n'
done >root/proc/cpuinfo

run_on_arm() { env -u OPENBLAS_CORETYPE PYTHONPATH=packages qemu-aarch64 -cpu cortex-a76 -L root python/bin/python3.10 "$@"; }
run_on_host() { "$bin/python" "$@"; }

"$bin/tfpalm" simulate --out people --people 2 --scans 5 --seed 77 --photographs >/dev/null
(umask 077; head -c 32 /dev/urandom >key)
PYTHONPATH=$repo run_on_host - <<'PYTHON'
import numpy as np
from benchmarks.common.recording_writers import write_video
from tfpalm.simulation.presentations import generate_video_frames
from tfpalm.simulation.hand_images import create_subject

for name, numbers in (("bob", [2]), ("presentations", [0, 1, 2])):
    write_video(f"{name}.mp4", generate_video_frames(np.random.default_rng(len(numbers)), [create_subject(n, 77) for n in numbers], 10, 12))
PYTHON
for machine in host arm; do
  gallery_options=(--gallery "$machine.db" --key key --json)
  {
    "run_on_$machine" -c 'import json, platform; print(json.dumps([platform.machine(), platform.python_version()]))'
    "run_on_$machine" -c 'from tfhand.cli import app; app()' predict "$repo/edge/tfedge/models/sample.png" \
      --camera 476,476,319.5,239.5 --json
    "run_on_$machine" -c 'from tfpalm.cli import app; app()' enroll ada people/*0/[0-3].jpg "${gallery_options[@]}" >/dev/null
    "run_on_$machine" -c 'from tfpalm.cli import app; app()' identify people/*/4.jpg "${gallery_options[@]}" || [ $? = 1 ]
    "run_on_$machine" -c 'from tfpalm.cli import app; app()' enroll bob bob.mp4 "${gallery_options[@]}" >/dev/null
    "run_on_$machine" -c 'from tfpalm.cli import app; app()' identify --watch presentations.mp4 --allow-2d "${gallery_options[@]}" \
      --on-match "tee --append $machine.opened"
  } >"$machine.json"
done

run_on_host - <<'PYTHON'
import json
import numpy as np

(_, host_prediction, *expected), (machine, arm_prediction, *events) = ([*map(json.loads, open(f"{m}.json"))] for m in ("host", "arm"))
joint_error_mm = np.linalg.norm(np.subtract(host_prediction["hands"][0]["joints"], arm_prediction["hands"][0]["joints"]), axis=1).mean()
score_error = max(abs(a["score"] - b["score"]) for a, b in zip(expected[:2], events[:2], strict=True))
print(f"{machine}: joints {joint_error_mm:.3f} mm from the host's, palm scores within {score_error:.4f}")
assert machine[0] == "aarch64" and joint_error_mm < 1 and score_error < 0.01
assert [event["name"] for event in events] == [event["name"] for event in expected] == ["ada", None, "ada", None, "bob"]
assert [json.loads(line)["name"] for line in open("arm.opened")] == ["ada", "bob"]
print("Each of three presentations had one correct decision, and the match hook ran twice.")
PYTHON
