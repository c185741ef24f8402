import assert from "node:assert/strict";
import { test } from "node:test";

import { computeExpiry, isExpired } from "../../advdemo/web/static/store/session-expiry.js";

const MINUTE = 60_000;

test("a tab that is open or navigated away expires when the server deletes its files", () => {
  const expiresAt = computeExpiry(0, 4, false);
  assert.equal(isExpired(expiresAt, 239 * MINUTE), false);
  assert.equal(isExpired(expiresAt, 241 * MINUTE), true);
});

test("a closed tab expires within a minute", () => {
  assert.equal(isExpired(computeExpiry(0, 4, true), MINUTE), true);
});

test("a record with no timestamp, as an older version wrote it, is expired", () => {
  for (const record of [null, undefined, { usedAt: 0, keepHours: 4, isLeft: false }]) {
    assert.equal(isExpired(record, 0), true);
  }
});
