// One decision per presentation, from at most `max_attempts` fusions of its frames, as in
// tfedge/access_control/presentation.py. Unlike there, hands that are in view together share one decision.
import { argmax, sum } from "../math.js";
import { findBestIndex } from "./matcher.js";
import { createChangeDetector } from "./subject_change.js";

// The search for further hands is scheduled in frames, not seconds, so that it does not dominate on a slow device.
const HAND_SEARCH_INTERVAL_FRAMES = 12;

/** What the frames of one presentation contained, and its attempts. */
class Presentation {
  handFrameCount = 0;
  missingCount = 0;
  usableCount = 0;
  conclusiveCount = 0;
  outlierStreak = 0;
  attemptCount = 0;
  palmCount = 1;
  lastHandS = Infinity;
  lastPalmS = Infinity;
  nextAttemptS = -Infinity;
  window = [];
  otherSamples = [];
  decisions = [];
}

export class PresentationProcessor {
  #backoff = { failureCount: 0, lastFailureS: -Infinity };

  /** `onDecision` gets each presentation's decision. One with no conclusive attempt has none. */
  constructor(recognizer, onDecision) {
    Object.assign(this, { recognizer, onDecision, constants: recognizer.constants });
    this.startPresentation();
  }

  startPresentation(detectChange = createChangeDetector(this.recognizer), acceptedName = null) {
    this.current = Object.assign(new Presentation(), { detectChange, acceptedName });
  }

  /** Return the remaining backoff in seconds, which consecutive failures cause. */
  getDelayS() {
    const [{ failures, max_s }, { failureCount, lastFailureS }] = [this.constants.backoff, this.#backoff];
    const delayS = failureCount < failures ? 0 : Math.min(2 ** (failureCount - failures), max_s);
    return Math.max(0, lastFailureS + delayS - this.nowS);
  }

  /** Process one frame, and return its failure to acquire, or null. */
  async processFrame({ seconds, image }) {
    this.nowS = seconds;
    const { constants } = this;
    const { palm, error, roi } = await this.#findHands(image);
    // A crop has no hand detection, so any failure to acquire counts as an empty frame.
    const hasHand = this.recognizer.encoder.needsCrops ? !error : Boolean(roi);
    if (hasHand && palm) await this.#processPalm(palm);
    const { current } = this;
    if (hasHand)
      Object.assign(current, { missingCount: 0, lastHandS: seconds, handFrameCount: current.handFrameCount + 1 });
    else current.missingCount++;
    const isMissing =
      current.missingCount >= constants.min_missing_frames && seconds - current.lastHandS >= constants.hand_timeout_s;
    if (isMissing || seconds - current.lastPalmS >= constants.palm_timeout_s) {
      await this.#endPresentation();
      this.startPresentation();
    }
    return error;
  }

  /** Return the sample of the tracked hand, or of another if only that one is usable. */
  async #findHands(image) {
    const [{ current }, samples] = [this, []];
    // The first search comes after a genuine palm's first attempt.
    const isScheduled = current.handFrameCount % HAND_SEARCH_INTERVAL_FRAMES === this.constants.min_frames;
    const isSearchDue = current.isDecided
      ? isScheduled && !current.acceptedName
      : isScheduled || current.otherSamples[0];
    for await (const sample of this.recognizer.encoder.encodeHands(image, false, { previousRoi: this.roi })) {
      samples.push(sample);
      if (!isSearchDue) break;
    }
    const [first = samples[0], ...otherSamples] = samples.filter(({ palm }) => palm);
    // A hand that joins a rejected one gets its own attempts.
    if (current.isDecided && otherSamples.length >= current.palmCount) this.startPresentation(current.detectChange);
    Object.assign(this.current, { otherSamples, palmCount: Math.max(current.palmCount, 1 + otherSamples.length) });
    this.roi = first.roi;
    return first;
  }

  async #processPalm(palm) {
    const [{ constants, nowS }, change] = [this, await this.current.detectChange(palm)];
    // A hand's first frames are often truncated, and then differ enough from later ones to mimic a subject change.
    if (
      change === "changed" &&
      (this.current.isDecided || this.current.conclusiveCount >= constants.min_frames_to_establish)
    ) {
      this.current.window = this.current.window.filter((entry) => !entry.isOutlier);
      await this.#endPresentation();
      this.startPresentation(this.current.detectChange, this.current.acceptedName);
      this.current.lastPalmS = nowS;
    }
    const [{ current }, isOutlier] = [this, change === "outlier"];
    if (!palm.deferredError || (current.isDecided && !isOutlier)) current.lastPalmS = nowS;
    current.outlierStreak = isOutlier ? current.outlierStreak + 1 : 0;
    current.usableCount += !isOutlier;
    current.conclusiveCount += !isOutlier && !palm.deferredError;
    current.window = [...(change === "changed" ? [] : current.window), { palm, isOutlier }].slice(
      -constants.window_frames,
    );
    // A short streak of outliers may be the next subject. A long one is a palm too noisy to match itself.
    let isDue = (current.outlierStreak || current.usableCount) >= constants.min_frames && nowS >= current.nextAttemptS;
    // Doubtful frames must leave attempts for clear ones.
    if (palm.deferredError && current.attemptCount) {
      isDue &&= current.window.filter((entry) => !entry.isCompared).length === constants.window_frames;
      isDue &&= current.attemptCount < constants.max_early_inconclusive_attempts;
    }
    if (isDue && this.#canAttempt()) await this.#attemptMatch();
  }

  #canAttempt() {
    const { isDecided, attemptCount, window } = this.current;
    const hasNewFrame = window.some((entry) => !entry.isCompared);
    return !isDecided && attemptCount < this.constants.max_attempts && hasNewFrame && !this.getDelayS();
  }

  async #attemptMatch() {
    const [{ current, recognizer }, { max_attempts, attempt_interval_s }] = [this, this.constants];
    current.attemptCount++;
    current.nextAttemptS = this.nowS + attempt_interval_s;
    const { probe, error } = await recognizer.matcher.fuseFrames(await this.#takeFusionGroup());
    if (error) return this.#decide({ name: null, match: false, code: error.code });
    const palms = [probe, ...current.otherSamples.map(({ palm }) => palm)];
    const best = await recognizer.identifyAny(palms, max_attempts * current.palmCount);
    if (best) current.decisions.push(best.decision);
    // Track the hand that matched, so that the presentation ends when it leaves.
    const other = best?.decision.match && current.otherSamples.find(({ palm }) => palm === best.palm);
    if (other) [this.roi, current.detectChange] = [other.roi, createChangeDetector(recognizer, [other.palm])];
    if (best?.decision.match || (current.decisions.length && current.attemptCount === max_attempts)) this.#decide();
  }

  /** Return the best palm that no attempt has used, then further ones, newest first, of which every two match. */
  async #takeFusionGroup() {
    const [{ window }, { matcher, encoder }] = [this.current, this.recognizer];
    const isMatch = window.map(() => window.map(() => true));
    for (const [i, { palm }] of window.entries())
      for (let j = 0; j < i; j++)
        isMatch[i][j] = isMatch[j][i] = !encoder.isEmbedding && (await matcher.canFuse(palm, window[j].palm));
    // `quality` is under 1, so it only breaks ties.
    const getRank = ({ palm, isCompared }, i) =>
      isCompared ? -1 : window.length * !palm.deferredError + sum(isMatch[i]) + palm.quality;
    const group = [argmax(window.map(getRank))];
    for (let i = window.length - 1; i >= 0; i--) if (i !== group[0] && group.every((j) => isMatch[i][j])) group.push(i);
    // Embeddings are not fused, and their best frame stands for the others.
    window.forEach((entry, i) => (entry.isCompared ||= group.includes(i) || encoder.isEmbedding));
    return group.map((i) => window[i].palm);
  }

  async #endPresentation() {
    while (this.#canAttempt()) await this.#attemptMatch();
    if (!this.current.isDecided && this.current.attemptCount) this.#decide();
  }

  #decide(decision = this.current.decisions[findBestIndex(this.current.decisions)]) {
    const [{ current, nowS }, backoff] = [this, this.#backoff];
    current.isDecided = true;
    if (decision?.match || nowS - backoff.lastFailureS > this.constants.backoff.reset_s) backoff.failureCount = 0;
    if (!decision?.match) Object.assign(backoff, { failureCount: backoff.failureCount + 1, lastFailureS: nowS });
    if (decision && !(decision.match && decision.name === current.acceptedName)) this.onDecision(decision);
    current.acceptedName = decision?.name;
  }
}
