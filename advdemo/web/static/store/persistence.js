// Persists this tab's session. A snapshot of the state and an encryption key go to sessionStorage,
// which no other tab can read. Large entries (uploads, samples, results) go to IndexedDB,
// encrypted, because IndexedDB is shared by all tabs and outlives them. If the browser denies
// storage, as some do in an iframe, the session lasts until the page is reloaded.

import { applyKeystream, KEY_WORD_COUNT, NONCE_WORD_COUNT } from "../utils/chacha20.js";
import { isExpired } from "./session-expiry.js";

const SESSION_KEY = `advdemo ${location.pathname}`;
const BROWSER_ID_KEY = `advdemo browser ${location.pathname}`;
const PENDING_DELETION_PREFIX = `advdemo delete ${location.pathname} `;
const EXPIRY_PREFIX = "advdemo visit ";
const STORE_NAME = "parts";
const CLEANUP_DELAY_MILLISECONDS = 11_000;

const entries = new Map();
/** The IDs whose files the server has yet to delete, in case localStorage is denied. */
const pendingDeletions = new Set();
let database = null;
let lastSavedJson = null;

/** Returns the result of `accessStorage`, or null if the browser denies the access. */
function tryStorage(accessStorage) {
  try {
    return accessStorage();
  } catch {
    return null;
  }
}

function listLocalKeys(prefix) {
  const keys = tryStorage(() => Object.keys(localStorage)) ?? [];
  return keys.filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length));
}

const createRandomWords = (count) => [...crypto.getRandomValues(new Uint32Array(count))];

const createRandomId = () =>
  createRandomWords(4)
    .map((word) => word.toString(16).padStart(8, "0"))
    .join("");

const readBrowserId = () => tryStorage(() => localStorage.getItem(BROWSER_ID_KEY));

/** Stores and returns a new browser ID, which invalidates the sessions of all tabs. */
export function rotateBrowserId() {
  const browserId = createRandomId();
  tryStorage(() => localStorage.setItem(BROWSER_ID_KEY, browserId));
  return browserId;
}

/**
 * Creates a session. All tabs share `browserId`, which permits only deletion on the server.
 * `id` prefixes the IndexedDB keys. `secret` and `encryptionKey` never leave this tab's storage.
 */
const createSession = (browserId) => ({
  browserId,
  id: createRandomId(),
  secret: createRandomId(),
  encryptionKey: createRandomWords(KEY_WORD_COUNT),
});

let session = createSession(readBrowserId() ?? rotateBrowserId());

export const getBrowserId = () => session.browserId;
export const getClientId = () => `${session.browserId}.${session.secret}`;

/** Returns true if this tab can identify the other tabs' files, which needs localStorage. */
export const isBrowserIdShared = () => readBrowserId() !== null;

/** Returns the browser ID that replaced this session's, or null if it is still current. */
export function findNewerBrowserId() {
  const browserId = readBrowserId();
  return browserId === session.browserId ? null : browserId;
}

function openDatabase() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("advdemo");
    request.onupgradeneeded = () => request.result.createObjectStore(STORE_NAME);
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** Runs one request on the object store, and resolves with its result once it is committed. */
function runTransaction(createRequest) {
  if (!database) return Promise.resolve(null);
  return new Promise((resolve, reject) => {
    const transaction = database.transaction(STORE_NAME, "readwrite");
    const request = createRequest(transaction.objectStore(STORE_NAME));
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
    // Without an explicit commit, an immediate reload would abort the transaction.
    transaction.commit();
  });
}

const tryTransaction = (createRequest) => runTransaction(createRequest).catch(() => null);
const getKeyRange = (sessionId) => IDBKeyRange.bound([sessionId], [sessionId, []]);

function encryptEntry(name, value) {
  const isJson = !(value instanceof ArrayBuffer);
  const bytes = isJson ? new TextEncoder().encode(JSON.stringify(value)) : new Uint8Array(value);
  const nonce = createRandomWords(NONCE_WORD_COUNT);
  return { name, isJson, nonce, ciphertext: applyKeystream(session.encryptionKey, nonce, bytes) };
}

function decryptEntry({ isJson, nonce, ciphertext }) {
  const bytes = applyKeystream(session.encryptionKey, nonce, ciphertext);
  return isJson ? JSON.parse(new TextDecoder().decode(bytes)) : bytes.slice().buffer;
}

function deleteStoredSession(sessionId) {
  tryStorage(() => localStorage.removeItem(EXPIRY_PREFIX + sessionId));
  return tryTransaction((store) => store.delete(getKeyRange(sessionId)));
}

async function deleteExpiredSessions() {
  const keys = (await tryTransaction((store) => store.getAllKeys())) ?? [];
  const sessionIds = new Set([...keys.map(([id]) => id), ...listLocalKeys(EXPIRY_PREFIX)]);
  sessionIds.delete(session.id);
  for (const sessionId of sessionIds) {
    const expiresAt = tryStorage(() => JSON.parse(localStorage.getItem(EXPIRY_PREFIX + sessionId)));
    if (isExpired(expiresAt, Date.now())) deleteStoredSession(sessionId);
  }
}

/** Loads this tab's session and returns its snapshot, or null if it expired or was deleted. */
export async function loadSession() {
  database = await openDatabase().catch(() => null);
  const saved = tryStorage(() => JSON.parse(sessionStorage.getItem(SESSION_KEY)));
  const isValid =
    saved?.session?.browserId === session.browserId && !isExpired(saved.expiresAt, Date.now());
  if (isValid) {
    session = saved.session;
    const records = await tryTransaction((store) => store.getAll(getKeyRange(session.id)));
    // A duplicated tab starts with a copy of a session that is still open, and must not write to it.
    if (saved.isOpen) session = { ...session, id: createRandomId() };
    for (const record of records ?? []) {
      entries.set(record.name, decryptEntry(record));
      if (saved.isOpen) tryTransaction((store) => store.put(record, [session.id, record.name]));
    }
  } else {
    tryStorage(() => sessionStorage.removeItem(SESSION_KEY));
  }
  deleteExpiredSessions();
  // A tab that was closed just now expires within this delay.
  setTimeout(deleteExpiredSessions, CLEANUP_DELAY_MILLISECONDS);
  return isValid ? saved.snapshot : null;
}

/** Saves the snapshot. `isOpen` is false if this document is being unloaded. */
export function saveSession(snapshot, expiresAt, isOpen) {
  tryStorage(() => {
    const json = JSON.stringify({ session, expiresAt, isOpen, snapshot });
    localStorage.setItem(EXPIRY_PREFIX + session.id, JSON.stringify(expiresAt));
    sessionStorage.setItem(SESSION_KEY, json);
    lastSavedJson = json;
  });
}

/** Returns true if another document in this tab saved the session after this one did. */
export const isSessionStale = () =>
  tryStorage(() => sessionStorage.getItem(SESSION_KEY)) !== lastSavedJson;

export const getEntry = (name) => entries.get(name);

/** Stores an ArrayBuffer or a JSON-serializable value under `name`. */
export function putEntry(name, value) {
  entries.set(name, value);
  tryTransaction((store) => store.put(encryptEntry(name, value), [session.id, name]));
}

export function deleteEntriesExcept(retainedNames) {
  for (const name of entries.keys()) {
    if (retainedNames.includes(name)) continue;
    entries.delete(name);
    tryTransaction((store) => store.delete([session.id, name]));
  }
}

/** Deletes this tab's session and starts an empty one under `browserId`. */
export function replaceSession(browserId) {
  deleteStoredSession(session.id);
  entries.clear();
  lastSavedJson = null;
  tryStorage(() => sessionStorage.removeItem(SESSION_KEY));
  session = createSession(browserId);
}

/** Deletes the IndexedDB entries of all tabs, and resolves with whether that succeeded. */
export function deleteAllStoredEntries() {
  return runTransaction((store) => store.clear()).then(
    () => true,
    () => false,
  );
}

export function addPendingDeletion(browserId) {
  pendingDeletions.add(browserId);
  tryStorage(() => localStorage.setItem(PENDING_DELETION_PREFIX + browserId, ""));
}

export function removePendingDeletion(browserId) {
  pendingDeletions.delete(browserId);
  tryStorage(() => localStorage.removeItem(PENDING_DELETION_PREFIX + browserId));
}

export const listPendingDeletions = () => [
  ...new Set([...pendingDeletions, ...listLocalKeys(PENDING_DELETION_PREFIX)]),
];
