// Errors caused by user input. Each has a reason `code`, as in tfedge/errors.py.
import PROMPTS from "../tfedge/palms/prompts.json" with { type: "json" };

/** Return the user-facing prompt for the reason `code`, from the table that is shared with Python. */
export const getPrompt = (code) => PROMPTS[code];

export class InputError extends Error {
  constructor(message, code = "bad_input") {
    super(message);
    this.code = code;
  }
}

/** A failure to acquire: the input has no usable palm to match or enroll. The default message is the code's prompt. */
export class AcquisitionError extends InputError {
  constructor(code, message = getPrompt(code)) {
    super(message, code);
  }
}

/** Run `task`, and prefix the message of any InputError from it with `name`, a file or field name. */
export async function withErrorContext(name, task) {
  try {
    return await task();
  } catch (error) {
    if (error instanceof InputError) error.message = `${name}: ${error.message}`;
    throw error;
  }
}
