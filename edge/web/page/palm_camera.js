// Identification and enrollment from the camera.
import { InputError } from "../errors.js";
import { GuidedCapture } from "../palms/guided_capture.js";
import { PresentationProcessor } from "../palms/presentation.js";
import { Camera } from "./camera.js";
import { showDecision } from "./decisions.js";
import { getRecognizer } from "./models.js";
import { ENROLL_FIRST_PROMPT, enrollSubject, isGalleryEmpty } from "./subjects.js";
import { getElement, setStatus, enqueueTask } from "./tasks.js";

// A decision that is made as the hand leaves is displayed for this long.
const MIN_DISPLAY_S = 1.5;
const STOPPED_MESSAGE = "Camera: it has stopped; start it again";
const [decisionOutput, enrollmentOutput, promptOutput] = ["answer", "enrolment", "hint"].map(getElement);
const camera = new Camera(getElement("preview"));
// The active session: the `output` for its errors, the `processor` of its frames, and `render`, which displays a frame's result.
let session = null;

export function setUpCamera() {
  getElement("watch").onclick = () =>
    session ? stopCamera() : enqueueTask(decisionOutput, "Starting the camera…", startIdentification);
  getElement("guide").onclick = () => enqueueTask(enrollmentOutput, "Starting the camera…", startGuidedCapture);
  getElement("flip").onclick = () =>
    enqueueTask(session.output, null, () => {
      camera.facingMode = camera.facingMode === "user" ? "environment" : "user";
      return session && startSession({ ...session });
    });
  // A hidden page gets no frames, so its last decision would stay on display.
  document.addEventListener("visibilitychange", () => document.hidden && stopCamera());
  addEventListener("gallerychange", () => {
    session?.processor.startPresentation?.();
    if (decisionOutput.dataset.result || decisionOutput.dataset.state === "plain") setStatus(decisionOutput, "");
  });
}

/** Stop the camera, and clear all that its session has displayed. */
export function stopCamera() {
  if (session) setStatus(session.output, session.output === enrollmentOutput ? "Nobody was enrolled." : "");
  session = null;
  camera.stop();
  setStatus(promptOutput, "");
  [getElement("watch").textContent, getElement("flip").hidden] = ["Use the camera", true];
}

async function startIdentification() {
  const showIdlePrompt = () =>
    setStatus(decisionOutput, isGalleryEmpty() ? ENROLL_FIRST_PROMPT : "Show an open palm to the camera.");
  let [decisions, displayUntilS] = [[], 0];
  const processor = new PresentationProcessor(await getRecognizer(), (decision) => decisions.push(decision));
  const render = (error) => {
    const [{ nowS, current }, delayS] = [processor, Math.ceil(processor.getDelayS())];
    const prompt = delayS ? `too many palms have failed; wait ${delayS} s` : (error?.message ?? "hold it there");
    setStatus(promptOutput, current.isDecided ? "take the hand away" : prompt);
    for (const decision of decisions.splice(0)) {
      showDecision(decision);
      displayUntilS = nowS + MIN_DISPLAY_S;
    }
    // A decision must neither outlast its hand nor stay on display for the next one.
    if (!current.isDecided && current.handFrameCount) setStatus(decisionOutput, "Looking…", "busy");
    else if (!decisionOutput.dataset.result || (!current.isDecided && nowS >= displayUntilS)) showIdlePrompt();
  };
  await startSession({ output: decisionOutput, processor, render });
  showIdlePrompt();
}

async function startGuidedCapture() {
  const recognizer = await getRecognizer();
  const [name, capture] = [await recognizer.validateNewName(getElement("name").value), new GuidedCapture(recognizer)];
  const render = async (prompt) => {
    if (prompt) return setStatus(promptOutput, prompt);
    stopCamera();
    setStatus(enrollmentOutput, `Enrolling ${name}…`, "busy");
    await enrollSubject(recognizer, name, capture.palms);
  };
  await startSession({ output: enrollmentOutput, processor: capture, render });
  setStatus(decisionOutput, "");
  setStatus(enrollmentOutput, "Follow the advice under the camera's picture.", "busy");
}

/** Start or switch the camera, and pass its frames to `newSession` until that is stopped or replaced. */
async function startSession(newSession) {
  if (session?.output !== newSession.output) stopCamera();
  session = newSession;
  try {
    await camera.start();
    // The session may have been stopped while the browser asked for permission.
    if (session !== newSession) throw new InputError(STOPPED_MESSAGE);
  } catch (error) {
    stopCamera();
    throw error;
  }
  [getElement("watch").textContent, getElement("flip").hidden] = ["Stop the camera", false];
  getElement("palm-picture").hidden = true;
  camera.video.scrollIntoView({ block: "start" });
  readFrames(newSession);
}

async function readFrames(ownSession) {
  while (session === ownSession) {
    const frame = await camera.readFrame((await getRecognizer()).encoder.maxPixels);
    // Each frame is a separate task, so that button tasks can interleave.
    await enqueueTask(ownSession.output, null, () => session === ownSession && handleFrame(ownSession, frame));
  }
  // The preview has closed, and the error or the enrollment may be out of view.
  if (!session) ownSession.output.scrollIntoView({ block: "nearest" });
}

async function handleFrame(ownSession, frame) {
  try {
    if (!frame) throw new InputError(STOPPED_MESSAGE);
    const result = await ownSession.processor.processFrame(frame);
    if (session === ownSession) await ownSession.render(result);
  } catch (error) {
    stopCamera();
    throw error;
  }
}
