// The selection of distinct, high-quality frames for an enrollment, as in tfedge/palms/enrollment/guided_capture.py.
import { AcquisitionError, getPrompt } from "../errors.js";
import { createChangeDetector } from "./subject_change.js";

const selectHigherQuality = (a, b) => (b.quality > a.quality ? b : a);
// The larger of the center's shift and the half axis's change, in half axes of `a`.
const computeRoiDistance = (a, b) =>
  Math.max(...[0, 2].map((i) => Math.hypot(a[i] - b[i], a[i + 1] - b[i + 1]))) / Math.hypot(a[2], a[3]);

export class GuidedCapture {
  palms = [];
  #candidates = [];

  constructor(recognizer) {
    Object.assign(this, { encoder: recognizer.encoder, constants: recognizer.constants });
    this.detectChange = createChangeDetector(recognizer);
  }

  /** Process one frame, and return the prompt for the subject, or null once `palms` is complete. */
  async processFrame({ seconds, image }) {
    const { capture_timeout_s, enroll_samples } = this.constants;
    if (seconds - (this.startS ??= seconds) > capture_timeout_s) {
      const message = `Camera: too few good frames came in ${capture_timeout_s} s; add light, and try again`;
      throw new AcquisitionError(this.lastCode ?? "no_movement", message);
    }
    try {
      this.lastCode = await this.#addCandidate({ ...(await this.encoder.encodeOnlyHand(image)), label: "Camera" });
    } catch (error) {
      // Skipping a frame with two hands could enroll a bystander, if the subject's hand then left.
      if (!(error instanceof AcquisitionError) || error.code === "multiple_hands") throw error;
      this.lastCode = error.code;
    }
    if (this.palms.length === enroll_samples) return null;
    return `${this.palms.length} of ${enroll_samples} frames taken: ${getPrompt(this.lastCode) ?? "hold it there"}`;
  }

  async #addCandidate(palm) {
    const [{ palms, constants }, change] = [this, await this.detectChange(palm)];
    if (change === "changed" && palms.length) throw new AcquisitionError("multiple_hands");
    if (change === "changed") this.#candidates = [];
    const isDuplicate = ({ palmRoi }) =>
      palmRoi && computeRoiDistance(palmRoi, palm.palmRoi) <= constants.min_roi_distance;
    const index = palms.findIndex(isDuplicate);
    if (index >= 0 && change === "same") palms[index] = selectHigherQuality(palms[index], palm);
    if (index >= 0 || change === "outlier") return "no_movement";
    if (this.#candidates.push(palm) === constants.candidates_per_sample)
      palms.push(this.#candidates.splice(0).reduce(selectHigherQuality));
  }
}
