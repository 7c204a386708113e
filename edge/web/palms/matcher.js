// Comparison and fusion of palms, with the signatures `match`, `realign`, `fuse` and `fuse_frame`. The rules are those
// of tfedge/palms/search.py and tfedge/palms/fusion.py.
import { argmax, range } from "../math.js";
import { runEmbeddingSignature } from "./embedding.js";
import { applyCohortNormalization, getCalibration, getThreshold } from "./thresholds.js";

const computeMargin = (palm, { alignment }) => palm.margin + palm.alignmentMargin * alignment[0];

/** Return the index of the best of `decisions`: a match, and then the highest score. */
export const findBestIndex = (decisions) => argmax(decisions.map(({ match, score }) => 2 * match + score));

export class Matcher {
  constructor(encoder) {
    Object.assign(this, { encoder, constants: encoder.constants, calibration: getCalibration(encoder.model.metadata) });
    this.run = encoder.isEmbedding ? runEmbeddingSignature : (...call) => encoder.pipelineModel.run(...call);
    this.pairThreshold = getThreshold(this.calibration);
  }

  async computeScore(probe, template) {
    return (await this.run("match", { probe, template })).forward_score[0];
  }

  async computeRealignedScore(probe, template) {
    const { score } = await this.run("realign", { probe, template });
    return score[0] - this.constants.realign_penalty_stds * this.calibration.spread;
  }

  /** Return whether the palms of two frames match in both orders, with the margins against fixed patterns. */
  async canFuse(a, b) {
    const result = await this.run("match", { probe: a.code, template: b.code });
    const scores = [result.forward_score[0], 2 * result.score[0] - result.forward_score[0]];
    return [a, b].every((palm, i) => scores[i] >= this.pairThreshold + computeMargin(palm, result));
  }

  /** Compare `palm` with `records`, each { name, template }, as 1 of `attemptCount` attempts. Return the decision. */
  async search(palm, records, attemptCount = 1) {
    const { max_hands, comparisons_per_template, matching } = this.constants;
    const comparisonCount = attemptCount * records.length * (palm.getMirroredCode ? comparisons_per_template : 1);
    const cohortStep = (records.length - 1) / (matching.cohort_size - 1);
    const cohortIndices = new Set(range(matching.cohort_size).map((i) => Math.floor(i * cohortStep + 1e-9)));
    const decisions = [];
    for await (const { results, index, score } of this.#generateCandidates(palm, records)) {
      const impostorIndices = [...cohortIndices].filter((other) => records[other].name !== records[index].name);
      const cohortScores = impostorIndices.map((other) => results[other].forward_score[0]);
      const [threshold, decisiveThreshold] = [1, max_hands]
        .map((handCount) => getThreshold(this.calibration, handCount * comparisonCount))
        .map(
          (base) =>
            applyCohortNormalization(this.calibration, matching, cohortScores, base) +
            computeMargin(palm, results[index]),
        );
      const [name, code] = score >= threshold ? [records[index].name, null] : [null, "no_match"];
      decisions.push({ name, match: !code, score, threshold, code, isDecisive: score >= decisiveThreshold });
      if (!code) break;
    }
    return decisions[findBestIndex(decisions)];
  }

  /** Yield the best record for each way of comparing `palm`: as it is, mirrored and realigned. */
  async *#generateCandidates(palm, records) {
    const shortlist = [];
    for (const getCode of [() => palm.code, palm.getMirroredCode].filter(Boolean)) {
      const [probe, results] = [await getCode(), []];
      for (const { template } of records) results.push(await this.run("match", { probe, template: template.values }));
      const scores = results.map((result) => result.forward_score[0]);
      yield { results, index: argmax(scores), score: results[argmax(scores)].score[0] };
      if (palm.getMirroredCode) scores.forEach((score, index) => shortlist.push({ probe, results, index, score }));
    }
    for (const entry of shortlist.sort((a, b) => b.score - a.score).slice(0, this.constants.realigned_candidates)) {
      yield { ...entry, score: await this.computeRealignedScore(entry.probe, records[entry.index].template.values) };
    }
  }

  /** Return the aligned mean of the code that `getCode` gives for each of `palms`. */
  async fuseCodes(palms, getCode = (palm) => palm.code) {
    let template = await getCode(palms[0]);
    for (let count = 1; count < palms.length; count++)
      ({ template } = await this.run("fuse", { template, count: [count], code: await getCode(palms[count]) }));
    return template;
  }

  /** Return { probe } from the `palms` of several frames, or { error } if a fixed pattern dominates their mean. */
  async fuseFrames(palms) {
    if (palms.length === 1) return { probe: palms[0] };
    let fused = { template: palms[0].code, template_image: palms[0].image };
    for (const [index, { code, image }] of palms.slice(1).entries())
      fused = await this.run("fuse_frame", { ...fused, count: [index + 1], code, image });
    const isCrop = !palms[0].palmRoi;
    if (!isCrop && fused.status[0]) return { error: this.encoder.getError(fused.status) };
    const findMaximum = (key) => Math.max(...palms.map((palm) => palm[key]));
    const patternMargin = isCrop ? findMaximum("margin") : Math.max(fused.margin[0], findMaximum("structuredMargin"));
    const probe = {
      ...palms[0],
      code: fused.template,
      getMirroredCode: () => this.fuseCodes(palms, (palm) => palm.getMirroredCode()),
      margin: patternMargin + this.constants.fusion_margin_stds * this.calibration.spread,
      alignmentMargin: findMaximum("alignmentMargin"),
    };
    return { probe };
  }
}
