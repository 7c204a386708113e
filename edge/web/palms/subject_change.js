// Detection of one palm replacing another with no empty frame between them, as in tfedge/palms/subject_change.py.

/** Return a function that classifies a palm as the "same" as before, an "outlier" (one poor frame) or "changed". */
export function createChangeDetector({ matcher, constants }, references = []) {
  let outliers = [];
  const isMatch = async (palm, other) =>
    other && (await matcher.computeScore(palm.code, other.code)) >= matcher.pairThreshold;
  return async (palm) => {
    if (!references.length || (await isMatch(palm, references[1])) || (await isMatch(palm, references[0]))) {
      [references, outliers] = [[...references.slice(0, 1), palm], []];
      return "same";
    }
    outliers = (await isMatch(palm, outliers.at(-1))) ? [...outliers, palm] : [palm];
    if (outliers.length < constants.min_frames_for_change) return "outlier";
    [references, outliers] = [[palm], []];
    return "changed";
  };
}
