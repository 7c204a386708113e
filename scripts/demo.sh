#!/usr/bin/env bash
# Both flows on simulated data. Usage: demo.sh TRAINING_BIN DEVICE_BIN OUTPUT_DIRECTORY
set -euo pipefail
train=$1 device=$2 out=$3
print_step() { printf '\n\033[1m%s\033[0m\n' "$*"; }

print_step "Hands: simulate, fine-tune the shipped network, export"
"$train/tfhand" simulate --out "$out/frames" --frames 1000 --force
"$train/tfhand" train "$out/frames" --out "$out/hand-run" --init shipped --epochs 3 --force
"$train/tfhand" export "$out/hand-run" --out "$out/hand.tflite" --force

print_step "Hands: predict on a new frame, without TensorFlow"
"$device/tfhand" predict edge/tfedge/models/sample.png --model "$out/hand.tflite" \
  --camera 476,476,319.5,239.5 --overlay "$out"

print_step "Palms: enroll a subject with the bundled model, identify them, and reject an impostor, without TensorFlow"
"$train/tfpalm" simulate --out "$out/subjects" --people 2 --scans 3 --seed 2 --photographs --force
gallery_options=(--gallery "$out/gallery.db")
rm -f "$out"/gallery.db*
"$device/tfpalm" enroll ada "$out"/subjects/*-0000/[01].jpg "${gallery_options[@]}"
"$device/tfpalm" identify "$out"/subjects/*-0000/2.jpg "${gallery_options[@]}"
status=0
"$device/tfpalm" identify "$out"/subjects/*-0001/0.jpg "${gallery_options[@]}" || status=$?
[ "$status" = 1 ] || { echo "The impostor was not rejected." >&2; exit 1; }

print_step "Done. The overlay is $out/sample.overlay.png"
