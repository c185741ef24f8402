// Computes when a stored session expires, so that the next user of a computer cannot restore it.

const HOUR_MILLISECONDS = 3_600_000;
const CLOSED_TAB_MILLISECONDS = 10_000;

/**
 * Returns the expiry timestamp of a session that is saved at `now`. Browsers reopen a closed tab
 * with its sessionStorage, so a closed tab expires within seconds. Any other tab, including one
 * that navigated away or was discarded, lasts as long as the server retains its files.
 */
export function computeExpiry(now, keepHours, isTabClosed) {
  return now + (isTabClosed ? CLOSED_TAB_MILLISECONDS : keepHours * HOUR_MILLISECONDS);
}

/** Returns true if `expiresAt` has passed or is missing. */
export const isExpired = (expiresAt, now) => !Number.isFinite(expiresAt) || now > expiresAt;
