// Bundles the page, the runtime and the bundled models into dist/, which any static host can serve.
import { createHash } from "node:crypto";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const ASSETS = {
  ".": ["style.css", "manifest.json", "icon.png"],
  "../tfedge/models": ["hand.tflite", "palm.tflite", "sample.jpg", "sample.png"],
  "node_modules/@litertjs/core/wasm": ["", "_compat"].flatMap((variant) =>
    ["js", "wasm"].map((extension) => `litert_wasm${variant}_internal.${extension}`),
  ),
};
const computeDigest = (content) => `sha256-${createHash("sha256").update(content).digest("base64")}`;

rmSync("dist", { recursive: true, force: true });
await build({ entryPoints: ["page/main.js"], outdir: "dist", bundle: true, format: "esm" });
for (const [directory, names] of Object.entries(ASSETS)) {
  for (const name of names) cpSync(`${directory}/${name}`, `dist/${name}`);
}
const html = readFileSync("index.html", "utf8").replaceAll("\r", "");
const scriptDigest = computeDigest(html.match(/<script>(.*?)<\/script>/s)[1]);
writeFileSync("dist/index.html", html.replace("INLINE_SCRIPT_HASH", `'${scriptDigest}'`));

const digests = readdirSync("dist").map((name) => [name, computeDigest(readFileSync(`dist/${name}`))]);
const define = { DIGESTS: JSON.stringify(Object.fromEntries(digests)), VERSION: `"${computeDigest(digests.join())}"` };
await build({ entryPoints: ["service_worker.js"], outdir: "dist", define });
