// The HTTP client. Every request survives a lost connection, a server restart and an expired login.

import { getClientId, getEntry, putEntry } from "../store/persistence.js";
import { state, updateState } from "../store/state.js";
import { retryOnMissing, sendWithRetry, UserError } from "./retry.js";

// These are relative to this module, so that they include a reverse proxy's path prefix.
const API_URL = new URL("../api/", import.meta.url);
const LOGIN_URL = new URL("../../login", import.meta.url);
const ZEROGPU_TIMEOUT_MILLISECONDS = 2000;

let sessionController = new AbortController();
let loginPromise = null;
let resolveLogin = null;

/** Aborts all requests and tasks of the current session. */
export function abortSession() {
  sessionController.abort();
  sessionController = new AbortController();
}

export const getSessionSignal = () => sessionController.signal;

/** Awaits `promise`, and throws an AbortError if the session was aborted in the meantime. */
export async function awaitInSession(promise) {
  const signal = getSessionSignal();
  const value = await promise;
  signal.throwIfAborted();
  return value;
}

function waitForLogin() {
  loginPromise ??= new Promise((resolve) => (resolveLogin = resolve));
  updateState({ isLoginRequired: true });
  return loginPromise;
}

/** Logs in and resumes the requests that were waiting. Returns false for a wrong password. */
export async function logIn(password) {
  const body = new URLSearchParams({ username: "student", password });
  const response = await fetch(LOGIN_URL, { method: "POST", body });
  if (!response.ok) return false;
  resolveLogin?.();
  loginPromise = null;
  updateState({ isLoginRequired: false });
  return true;
}

function onConnectionStatus(isConnected) {
  if (state.isOffline === isConnected) updateState({ isOffline: !isConnected });
}

/**
 * Requests an API path, and returns the parsed JSON or an ArrayBuffer. `timeoutSeconds` limits each
 * attempt, since a dead connection may never fail. With `signal: null` it outlives the session.
 */
export function callApi(
  path,
  { json, body, method, headers, timeoutSeconds, signal = getSessionSignal() } = {},
) {
  const init = {
    method: method ?? (json || body ? "POST" : "GET"),
    body: json ? JSON.stringify(json) : body,
    headers: { "X-Client-Id": getClientId(), ...headers },
  };
  if (json) init.headers["Content-Type"] = "application/json";
  async function sendRequest() {
    const attemptSignal = timeoutSeconds ? AbortSignal.timeout(1000 * timeoutSeconds) : signal;
    const response = await fetch(new URL(path, API_URL), { ...init, signal: attemptSignal });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    const content = await (isJson ? response.json() : response.arrayBuffer());
    return { status: response.status, content };
  }
  return sendWithRetry(sendRequest, { signal, onConnectionStatus, waitForLogin });
}

/** Uploads an ArrayBuffer, stores it for resending, and returns its upload ID. */
export async function uploadBytes(bytes) {
  const { id } = await callApi("uploads", { body: bytes });
  putEntry(`upload ${id}`, bytes);
  return id;
}

async function resendUpload(id) {
  const body = getEntry(`upload ${id}`);
  if (!body) throw new UserError("That photo is no longer kept; upload it again.");
  await callApi("uploads", { body });
}

/** Like `callApi`, but resends any upload that the request names and the server has lost. */
export const callApiWithUploads = (path, requestOptions) =>
  retryOnMissing("upload", resendUpload, () => callApi(path, requestOptions));

/** Returns the headers that identify the user's ZeroGPU quota, from a Space's parent frame. */
export async function fetchZeroGpuHeaders() {
  if (!window.supports_zerogpu_headers || window.parent === window) return {};
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = ({ data }) => resolve(data);
    setTimeout(resolve, ZEROGPU_TIMEOUT_MILLISECONDS, {});
    window.parent.postMessage("zerogpu-headers", "https://huggingface.co", [port2]);
  });
}
