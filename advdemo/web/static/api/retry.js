// Retry policies for requests: back off, log in again, or resend a resource that the server lost.

const RETRY_DELAYS_MILLISECONDS = [200, 500, 1000, 2000];
const GATEWAY_STATUSES = [502, 503, 504];
const MAX_SERVER_ERROR_COUNT = 3;
const MAX_RESEND_COUNT = 4;

/**
 * An error whose message is shown to the user. `option` names an invalid option; `missing` and
 * `id` name the kind and ID of a resource that the server no longer has.
 */
export class UserError extends Error {
  constructor(message, { option, missing, id } = {}) {
    super(message);
    this.option = option;
    this.missing = missing;
    this.id = id;
  }
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

function createResponseError(status, { error, missing, id }) {
  if (error) return new UserError(error, { missing, id });
  if (status === 413) {
    return new UserError("That is more than this server takes; send a smaller file.");
  }
  return new UserError("That failed on the server; try again, and see its log if that fails too.");
}

/**
 * Calls `sendRequest` until it resolves with a successful {status, content}, and returns `content`.
 * Network errors are retried without limit, as is a gateway status with no error message, which
 * comes from a proxy whose upstream is down. Throws a UserError for any other failure.
 */
export async function sendWithRetry(
  sendRequest,
  { signal, onConnectionStatus, waitForLogin, delay = sleep },
) {
  let serverErrorCount = 0;
  for (let attempt = 0; ; attempt++) {
    signal?.throwIfAborted();
    const { status, content } = await sendRequest().catch(() => ({}));
    signal?.throwIfAborted();
    const isUnreachable = !status || (GATEWAY_STATUSES.includes(status) && !content?.error);
    onConnectionStatus(!isUnreachable);
    if (status < 300) return content;
    if (status === 500) serverErrorCount++;
    if (status === 401) {
      await waitForLogin();
    } else if (isUnreachable || (status === 500 && serverErrorCount < MAX_SERVER_ERROR_COUNT)) {
      await delay(RETRY_DELAYS_MILLISECONDS[attempt] ?? RETRY_DELAYS_MILLISECONDS.at(-1));
    } else {
      throw createResponseError(status, content ?? {});
    }
  }
}

/** Calls `sendRequest`, and again after `resendResource(id)` while the server lacks a `kind`. */
export async function retryOnMissing(kind, resendResource, sendRequest) {
  for (let resendCount = 0; ; resendCount++) {
    try {
      return await sendRequest();
    } catch (error) {
      if (error.missing !== kind || resendCount === MAX_RESEND_COUNT) throw error;
      await resendResource(error.id);
    }
  }
}
