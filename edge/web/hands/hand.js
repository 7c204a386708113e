// Hand poses in one depth frame, { depth, width, height, camera: [fx, fy, cx, cy] }, from the signature `track`.
import { range } from "../math.js";

const splitRows = (values, count) =>
  range(values.length / count).map((i) => [...values.slice(i * count, (i + 1) * count)]);

/** Return `frame`, decimated to at most `maxPixels`. */
export function decimateFrame({ depth, width, height, camera }, maxPixels) {
  let step = 1;
  while (Math.ceil(width / step) * Math.ceil(height / step) > maxPixels) step++;
  const [columns, rows] = [Math.ceil(width / step), Math.ceil(height / step)];
  const values = new Float32Array(columns * rows).map(
    (_, i) => depth[step * (Math.floor(i / columns) * width + (i % columns))],
  );
  return { depth: values, width: columns, height: rows, camera: camera.map((value) => value / step) };
}

/** Return at most two hands, the nearest first. Each has a `side`, a `score`, `joints` in millimeters, and `pixels`. */
export async function findHands(model, { depth, width, height, camera }) {
  const trackHand = (state) => model.run("track", { depth, size: [width, height, width], camera, state });
  const first = await trackHand([]);
  if (!first.score[0]) return [];
  // state[1:4] is the center of a hand to ignore.
  const hands = [first, await trackHand([0, ...first.center])].filter(({ score }) => score[0]);
  return hands.map(({ side: [side], score: [score], joints, pixels }) => ({
    side,
    score,
    joints: splitRows(joints, 3),
    pixels: splitRows(pixels, 2),
  }));
}
