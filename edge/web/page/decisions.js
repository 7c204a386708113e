// The text of match decisions.
import { getPrompt } from "../errors.js";
import { ENROLL_FIRST_PROMPT, isGalleryEmpty } from "./subjects.js";
import { getElement, setStatus } from "./tasks.js";

/** Format both numbers with as many decimals as show that the score of a non-match is under its threshold. */
export function formatScore({ score, threshold }) {
  let decimals = 2;
  while (score < threshold && score.toFixed(decimals) === threshold.toFixed(decimals)) decimals++;
  return `score ${score.toFixed(decimals)}, where ${threshold.toFixed(decimals)} is a match`;
}

export function showDecision(decision, prefix = "") {
  if (!decision.threshold) return setStatus(getElement("answer"), getPrompt(decision.code), "bad", decision);
  const rejection = isGalleryEmpty() ? `. ${ENROLL_FIRST_PROMPT}` : ` (${formatScore(decision)}).`;
  const text = decision.match ? `This is ${decision.name} (${formatScore(decision)}).` : `Not recognised${rejection}`;
  setStatus(getElement("answer"), prefix + text, decision.match ? "good" : "bad", decision);
}
