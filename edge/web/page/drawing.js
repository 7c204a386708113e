/** Draw the grayscale `image` on `canvas`, and over it the `polylines`, each [color, points] in image coordinates. */
export function drawOverlay(canvas, { values, width, height }, polylines) {
  const context = Object.assign(canvas, { width, height, hidden: false }).getContext("2d");
  const imageData = context.createImageData(width, height);
  const pixels = new Uint32Array(imageData.data.buffer);
  values.forEach((gray, i) => (pixels[i] = 0xff000000 | (gray * 0x010101)));
  context.putImageData(imageData, 0, 0);
  Object.assign(context, { lineWidth: width / 160, lineCap: "round", lineJoin: "round" });
  for (const [color, points] of polylines) {
    context.strokeStyle = color;
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x + 0.5, y + 0.5);
    context.stroke();
  }
}
