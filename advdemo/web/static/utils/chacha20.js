// The ChaCha20 stream cipher (RFC 8439). Browsers withhold `crypto.subtle` from plain-HTTP
// origins, which classrooms use. The unit test compares this implementation with OpenSSL's.

export const KEY_WORD_COUNT = 8;
export const NONCE_WORD_COUNT = 3;
const CONSTANT_WORDS = [0x61707865, 0x3320646e, 0x79622d32, 0x6b206574];
const COUNTER_INDEX = 12;
const BLOCK_WORD_COUNT = 16;
const DOUBLE_ROUND_COUNT = 10;

const rotateLeft = (word, bitCount) => (word << bitCount) | (word >>> (32 - bitCount));

function applyQuarterRound(block, a, b, c, d) {
  block[a] += block[b];
  block[d] = rotateLeft(block[d] ^ block[a], 16);
  block[c] += block[d];
  block[b] = rotateLeft(block[b] ^ block[c], 12);
  block[a] += block[b];
  block[d] = rotateLeft(block[d] ^ block[a], 8);
  block[c] += block[d];
  block[b] = rotateLeft(block[b] ^ block[c], 7);
}

/**
 * Returns `bytes` XORed with the keystream, which both encrypts and decrypts. `key` and `nonce`
 * are arrays of 32-bit words. A nonce must not be used twice with one key.
 */
export function applyKeystream(key, nonce, bytes) {
  const words = new Int32Array(Math.ceil(bytes.length / 4));
  const output = new Uint8Array(words.buffer, 0, bytes.length);
  output.set(bytes);
  const input = Int32Array.of(...CONSTANT_WORDS, ...key, 0, ...nonce);
  const block = new Int32Array(BLOCK_WORD_COUNT);
  for (let offset = 0; offset < words.length; offset += BLOCK_WORD_COUNT) {
    block.set(input);
    for (let round = 0; round < DOUBLE_ROUND_COUNT; round++) {
      applyQuarterRound(block, 0, 4, 8, 12);
      applyQuarterRound(block, 1, 5, 9, 13);
      applyQuarterRound(block, 2, 6, 10, 14);
      applyQuarterRound(block, 3, 7, 11, 15);
      applyQuarterRound(block, 0, 5, 10, 15);
      applyQuarterRound(block, 1, 6, 11, 12);
      applyQuarterRound(block, 2, 7, 8, 13);
      applyQuarterRound(block, 3, 4, 9, 14);
    }
    const wordCount = Math.min(BLOCK_WORD_COUNT, words.length - offset);
    for (let i = 0; i < wordCount; i++) words[offset + i] ^= block[i] + input[i];
    input[COUNTER_INDEX]++;
  }
  return output;
}
