// Conversion of a model's calibration to a score threshold, as in tfedge/palms/matching/thresholds.py.
import { InputError } from "../errors.js";
import { clamp, mean } from "../math.js";

const ROUNDING_TOLERANCE = 1e-5;

export function getCalibration({ modality, calibration, calibrations }) {
  const selected = modality ? calibration : calibrations.photo;
  if (selected && !selected.simulated) return selected;
  throw new InputError("the model has no threshold from real people's photographs; run tfpalm calibrate on it");
}

// Returns the threshold at which `comparisonCount` comparisons together have the false-match rate `fmr`.
// `measurable` and `highest` are the stored keys of `min_measurable_fmr` and `max_impostor_score`.
export function getThreshold({ fmr, curve, measurable, highest }, comparisonCount = 1) {
  const rate = fmr / Math.max(comparisonCount, 1);
  // The curve has four rates per decade, from 0.1 down.
  const position = clamp(4 * (-Math.log10(rate) - 1), 0, curve.length - 1);
  const [below, above] = [curve[Math.floor(position)], curve[Math.ceil(position)]];
  const threshold = below + (above - below) * (position % 1);
  return rate >= measurable ? threshold : Math.max(threshold, highest + ROUNDING_TOLERANCE);
}

// Returns `threshold`, raised if `cohortScores` show that this camera makes all palms more similar (T-norm).
export function applyCohortNormalization(calibration, constants, cohortScores, threshold) {
  if (cohortScores.length < constants.min_cohort_size || !calibration.spread) return threshold;
  const weight = cohortScores.length / (cohortScores.length + constants.cohort_prior_weight);
  const cohortMean = mean(cohortScores);
  const variance = mean(cohortScores.map((score) => (score - cohortMean) ** 2));
  const std = Math.sqrt(weight * variance + (1 - weight) * calibration.spread ** 2);
  return Math.max(threshold, cohortMean + ((threshold - calibration.mean) * std) / calibration.spread);
}
