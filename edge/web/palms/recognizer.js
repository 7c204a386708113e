// Enrollment, identification and verification, as in tfedge/palms/comparator.py and tfedge/palms/enrollment/.
import { InputError } from "../errors.js";
import { argmax } from "../math.js";
import { Gallery } from "./gallery.js";
import { findBestIndex, Matcher } from "./matcher.js";
import { getThreshold } from "./thresholds.js";

const MAX_NAME_LENGTH = 1000;

export class Recognizer {
  constructor(encoder, gallery = new Gallery(encoder.model.metadata.identity)) {
    Object.assign(this, { encoder, gallery, constants: encoder.constants, matcher: new Matcher(encoder) });
  }

  verify(probe, reference) {
    return this.matcher.search(probe, [{ name: null, template: { values: reference.code } }]);
  }

  /** Return the best { palm, decision } among `palms`, or null if only doubtful palms fail to match. */
  async identifyAny(palms, attemptCount = 1) {
    const [records, results] = [await this.gallery.getPalms(), []];
    const noMatch = { name: null, match: false, score: 0, threshold: this.matcher.pairThreshold, code: "no_match" };
    for (const palm of palms) {
      const decision = records.length ? await this.matcher.search(palm, records, attemptCount) : noMatch;
      if (decision.match || !palm.deferredError) results.push({ palm, decision });
    }
    return results[findBestIndex(results.map(({ decision }) => decision))] ?? null;
  }

  /** Return the best { palm, decision } among the hands in `image`, which divide the false-match rate. */
  async identifyImage(image, cropped) {
    const generator = this.encoder.encodeHands(image, cropped);
    const samples = [(await generator.next()).value];
    let best = samples[0].palm && (await this.identifyAny([samples[0].palm]));
    if (!best?.decision.isDecisive) for await (const sample of generator) samples.push(sample);
    const palms = samples.flatMap(({ palm }) => palm ?? []);
    if (samples.slice(1).some(({ palm }) => palm)) best = await this.identifyAny(palms, palms.length);
    if (!best) throw palms[0]?.deferredError ?? samples[0].error;
    return best;
  }

  /** Return `text` normalized for storage. Throw an InputError if it is empty, too long or already enrolled. */
  async validateNewName(text) {
    const name = text.trim().normalize("NFC");
    if (!name || name.length > MAX_NAME_LENGTH) throw new InputError("Name: type who is to be enrolled first");
    if (!(await this.gallery.getPalms()).some((palm) => palm.name === name)) return name;
    throw new InputError(`Name: ${name} is already enrolled; remove them first, or type another`, "already_enrolled");
  }

  /** Enroll `palms`, each with a `label` for errors. They must be of one new palm, or of a left and a right one. */
  async enroll(name, palms) {
    const { matcher, constants, encoder } = this;
    if (palms.length > constants.max_samples)
      throw new InputError(`Photographs: choose at most ${constants.max_samples}`);
    const [groups, records, templates] = [await this.#groupPalms(palms), await this.gallery.getPalms(), []];
    for (const group of groups) {
      const probes = [await matcher.fuseCodes(group)];
      if (!encoder.isEmbedding) probes.push(await matcher.fuseCodes(group, (palm) => palm.getMirroredCode()));
      const threshold = getThreshold(matcher.calibration, probes.length * (records.length + groups.length));
      for (const [probe, record] of probes.flatMap((probe) => records.map((record) => [probe, record]))) {
        if ((await matcher.computeScore(probe, record.template.values)) < threshold) continue;
        const message = `${group[0].label}: this palm is already enrolled as ${record.name}; remove them first`;
        throw new InputError(message, "duplicate_palm");
      }
      templates.push({ name, template: { values: probes[0] } });
    }
    await this.gallery.add(templates);
  }

  async #groupPalms(palms, allowBothHands = true) {
    const inliers = await this.#findConsistentPalms(palms);
    const outliers = palms.filter((palm) => !inliers.includes(palm));
    if (!outliers.length) return [inliers];
    const getHandedness = (group) => [...new Set(group.map((palm) => palm.side))].filter(Boolean).join("+");
    if (allowBothHands && [inliers, outliers].map(getHandedness).sort().join() === "left,right")
      return [inliers, ...(await this.#groupPalms(outliers, false))];
    const message = `${outliers[0].label}: this is not the palm in ${inliers[0].label}; give one person's palms`;
    throw new InputError(message, "inconsistent_samples");
  }

  /** Return the `palms` that match a template that is grown from their medoid, which comes first. */
  async #findConsistentPalms(palms) {
    const [{ matcher, encoder }, totalScores] = [this, palms.map(() => 0)];
    for (const [index, { code }] of palms.length > 2 ? palms.entries() : [])
      for (const other of palms) totalScores[index] += await matcher.computeScore(code, other.code);
    const inliers = [palms[argmax(totalScores)]];
    const realignedThreshold = getThreshold(matcher.calibration, this.constants.comparisons_per_template / 2);
    for (let size = 0; size < inliers.length && inliers.length < palms.length;) {
      const [template, others] = [await matcher.fuseCodes(inliers), palms.filter((palm) => !inliers.includes(palm))];
      size = inliers.length;
      for (const palm of others)
        if ((await matcher.computeScore(palm.code, template)) >= matcher.pairThreshold) inliers.push(palm);
      if (inliers.length > size || encoder.isEmbedding) continue;
      for (const palm of others)
        if ((await matcher.computeRealignedScore(palm.code, template)) >= realignedThreshold) inliers.push(palm);
    }
    return inliers;
  }
}
