import assert from "node:assert/strict";
import { test } from "node:test";

import { retryOnMissing, sendWithRetry, UserError } from "../../advdemo/web/static/api/retry.js";

const OK = { status: 200, content: "result" };

/** Runs sendWithRetry on scripted responses, in which null is a network error. */
function sendScripted(responses, overrides) {
  const log = [];
  const sendRequest = async () =>
    responses.shift() ?? Promise.reject(new TypeError("Failed to fetch"));
  const callbacks = {
    onConnectionStatus: (isConnected) => log.push(isConnected),
    waitForLogin: async () => log.push("login"),
    delay: async () => {},
  };
  return { log, promise: sendWithRetry(sendRequest, { ...callbacks, ...overrides }) };
}

test("sendWithRetry retries network errors and gateway statuses", async () => {
  const { log, promise } = sendScripted([null, { status: 502 }, { status: 503, content: {} }, OK]);
  assert.equal(await promise, "result");
  assert.deepEqual(log, [false, false, false, true]);
});

test("sendWithRetry waits for a login after status 401", async () => {
  const { log, promise } = sendScripted([{ status: 401 }, OK]);
  assert.equal(await promise, "result");
  assert.deepEqual(log, [true, "login", true]);
});

test("sendWithRetry does not retry a response with an error message", async () => {
  for (const status of [400, 503]) {
    const { promise } = sendScripted([{ status, content: { error: "Too much." } }, OK]);
    await assert.rejects(promise, { message: "Too much." });
  }
});

test("sendWithRetry tries status 500 three times", async () => {
  const serverError = { status: 500 };
  assert.equal(await sendScripted([serverError, serverError, OK]).promise, "result");
  await assert.rejects(
    sendScripted([serverError, serverError, serverError, OK]).promise,
    /failed on the server/,
  );
});

test("sendWithRetry stops when its signal is aborted", async () => {
  const controller = new AbortController();
  const { promise } = sendScripted([], {
    signal: controller.signal,
    delay: () => controller.abort(),
  });
  await assert.rejects(promise, { name: "AbortError" });
});

test("retryOnMissing resends missing resources a limited number of times", async () => {
  const storedIds = new Set();
  const sendRequest = async () => {
    const id = ["photo", "labels"].find((name) => !storedIds.has(name));
    if (id) throw new UserError("Gone.", { missing: "upload", id });
    return "result";
  };
  const resendNothing = () => {};
  await assert.rejects(retryOnMissing("upload", resendNothing, sendRequest), { message: "Gone." });
  await assert.rejects(retryOnMissing("result", assert.fail, sendRequest), { message: "Gone." });
  assert.equal(await retryOnMissing("upload", (id) => storedIds.add(id), sendRequest), "result");
});
