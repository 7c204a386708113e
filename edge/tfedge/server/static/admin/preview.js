import { sendRequest } from "./api.js";

/** Shows the door's latest image in `image`. Without one it hides `image`, since a frozen picture would look live. */
export async function updatePreview(image, doorName) {
  const previousUrl = image.src;
  try {
    const response = await sendRequest("GET", `/api/doors/${doorName}/preview`, undefined, 3000);
    image.src = URL.createObjectURL(await response.blob());
    image.hidden = false;
    URL.revokeObjectURL(previousUrl);
  } catch {
    image.hidden = true;
  }
}
