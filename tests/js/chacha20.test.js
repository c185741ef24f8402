import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createCipheriv, randomBytes } from "node:crypto";
import { test } from "node:test";

import { applyKeystream } from "../../advdemo/web/static/utils/chacha20.js";

const toWords = (bytes) => [...new Uint32Array(Uint8Array.from(bytes).buffer)];

test("applyKeystream matches OpenSSL's ChaCha20 and inverts itself", () => {
  for (const length of [0, 1, 63, 64, 65, 100_003]) {
    const [key, nonce, plaintext] = [32, 12, length].map((size) => randomBytes(size));
    const counterAndNonce = Buffer.concat([Buffer.alloc(4), nonce]);
    const expected = createCipheriv("chacha20", key, counterAndNonce).update(plaintext);
    const ciphertext = applyKeystream(toWords(key), toWords(nonce), plaintext);
    assert.ok(expected.equals(ciphertext), `length ${length}`);
    assert.ok(plaintext.equals(applyKeystream(toWords(key), toWords(nonce), ciphertext)));
  }
});
