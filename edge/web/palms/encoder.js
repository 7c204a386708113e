// Palm acquisition and feature extraction, with the signatures `acquire` and `embed`.
// An image is { values, width, height }. A sample is { palm, error, roi }: it has a `palm` if that may be compared, and
// an `error` if that is doubtful or missing. Its `roi` tracks the hand into the next frame, and is null without a hand.
import { AcquisitionError, InputError } from "../errors.js";
import { projectPhoto } from "./embedding.js";

// An embedding has no occlusion mask, so it needs nearly the whole palm.
const MIN_EMBEDDING_SKIN_FRACTION = 0.8;
// The index in `roi` of the number of further tile sizes that a search tries.
const TILE_LEVELS_INDEX = 5;

export class Encoder {
  // A `model` without a pipeline, such as an embedding model or an earlier export, uses that of `pipelineModel`.
  constructor(model, pipelineModel = model) {
    const { preprocessing, modality, cropped, size } = model.metadata;
    if (modality && modality !== "photo") throw new InputError("this model takes 3-D scans; choose one of photographs");
    this.isEmbedding = preprocessing === 1;
    if (!this.isEmbedding && size !== pipelineModel.metadata.size)
      throw new InputError("this model has no matcher, as it is an earlier export; run tfpalm export again");
    Object.assign(this, { model, pipelineModel, constants: pipelineModel.metadata.pipeline });
    this.needsCrops = this.isEmbedding || cropped;
    this.maxPixels = pipelineModel.getInputLength("acquire", "pixels");
  }

  /** Return the first palm in `image`, or throw its failure to acquire. */
  async encode(image, cropped = false) {
    const { palm, error } = (await this.encodeHands(image, cropped).next()).value;
    if (error) throw error;
    return palm;
  }

  /** Return the palm for an enrollment. Throw `multiple_hands` if `image` contains another open hand. */
  async encodeOnlyHand(image, cropped = false) {
    const samples = this.encodeHands(image, cropped, { exhaustive: true });
    const { palm, error, enrollmentError } = (await samples.next()).value;
    // A face is often classified as a closed hand, so that class is no evidence of a second subject.
    if (error?.code !== "hand_closed" && !(await samples.next()).done) throw new AcquisitionError("multiple_hands");
    if (enrollmentError) throw enrollmentError;
    return palm;
  }

  /** Yield a sample for each hand, at least one, starting at `previousRoi`. The search for further hands is lazy. */
  async *encodeHands({ values: pixels, width, height }, cropped = false, { previousRoi, exhaustive } = {}) {
    const isCrop = cropped || this.needsCrops;
    let roi = isCrop ? this.constants.crop_roi : (previousRoi ?? []);
    for (let index = 0; index < this.constants.max_hands; index++) {
      const outputs = await this.pipelineModel.run("acquire", { pixels, size: [width, height, width], roi });
      const hasHand = !isCrop && outputs.roi.some(Boolean);
      if (index && !hasHand) return;
      const sample = await this.#buildSample(outputs, { values: pixels, width, height }, hasHand).catch((error) =>
        error instanceof AcquisitionError ? { error, enrollmentError: error } : Promise.reject(error),
      );
      yield { ...sample, roi: hasHand ? outputs.roi : null };
      if (!hasHand) return;
      roi = outputs.other_roi;
      if (!exhaustive) roi[TILE_LEVELS_INDEX] = 0;
    }
  }

  getError([status]) {
    return status ? new AcquisitionError(this.constants.codes[status]) : null;
  }

  async #buildSample(outputs, image, hasHand) {
    const [error, enrollmentError] = [outputs.status, outputs.enroll_status].map((status) => this.getError(status));
    if (!outputs.comparable[0]) return { error, enrollmentError };
    if (this.isEmbedding && outputs.area[0] < MIN_EMBEDDING_SKIN_FRACTION) throw new AcquisitionError("occluded");
    let mirroredCode;
    const palm = {
      code: await this.#embedImage(this.isEmbedding ? projectPhoto(image, this.model.metadata.size) : outputs.image),
      getMirroredCode: this.isEmbedding ? null : () => (mirroredCode ??= this.#embedImage(outputs.mirrored_image)),
      image: outputs.image,
      deferredError: error,
      side: this.constants.sides[outputs.side[0]],
      quality: outputs.quality[0],
      palmRoi: hasHand ? outputs.palm_roi : null,
      margin: this.isEmbedding ? 0 : outputs.margin[0],
      structuredMargin: outputs.structured_margin[0],
      alignmentMargin: outputs.alignment_margin[0],
    };
    return { palm, error, enrollmentError };
  }

  async #embedImage(image) {
    const { code, embedding } = await this.model.run("embed", { image });
    const values = code ?? embedding;
    if (!(values.every(Number.isFinite) && values.some(Boolean))) throw new AcquisitionError("low_quality");
    return values;
  }
}
