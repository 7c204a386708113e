// Frame capture from the device camera.
import { InputError } from "../errors.js";
import { toGrayscaleImage } from "./files.js";

const ERROR_MESSAGES = {
  NotAllowedError: "this page may not use it; allow that in the browser's settings for this site",
  NotFoundError: "there is none; use photographs",
  NotReadableError: "it is in use; close the app that has it",
};

export class Camera {
  facingMode = "user";

  constructor(video) {
    this.video = video;
  }

  get isActive() {
    return Boolean(this.video.srcObject?.active);
  }

  async start() {
    this.stop();
    if (!navigator.mediaDevices) throw new InputError("Camera: a browser gives it only over HTTPS; use photographs");
    try {
      // Palm lines need more than the default resolution.
      const constraints = { facingMode: this.facingMode, width: { ideal: 1280 }, height: { ideal: 720 } };
      this.video.srcObject = await navigator.mediaDevices.getUserMedia({ video: constraints });
      this.video.hidden = false;
      // Mirror only the preview. Mirrored frames would invert handedness.
      this.video.classList.toggle("mirrored", this.facingMode === "user");
      await this.video.play();
    } catch (error) {
      this.stop();
      throw new InputError(
        `Camera: ${ERROR_MESSAGES[error.name] ?? `it did not start (${error.message}); use photographs`}`,
      );
    }
  }

  stop() {
    for (const track of this.video.srcObject?.getTracks() ?? []) track.stop();
    Object.assign(this.video, { srcObject: null, hidden: true });
  }

  /** Return the next frame as { seconds, image }, or null if the camera has stopped. */
  async readFrame(maxPixels) {
    while (this.isActive) {
      const seconds = await new Promise((resolve) => {
        this.video.requestVideoFrameCallback((ms) => resolve(ms / 1000));
        setTimeout(resolve, 500);
      });
      const { videoWidth, videoHeight } = this.video;
      if (seconds && videoWidth)
        return { seconds, image: toGrayscaleImage(this.video, videoWidth, videoHeight, maxPixels) };
    }
    return null;
  }
}
