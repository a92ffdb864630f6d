// SHA-256, as in FIPS 180-4. A page on plain http has no `crypto.subtle`.

const PRIMES = [];
for (let n = 2; PRIMES.length < 64; n++) if (PRIMES.every(prime => n % prime)) PRIMES.push(n);
const fraction = root => (root % 1) * 2 ** 32 | 0;
const ROUNDS = Int32Array.from(PRIMES, prime => fraction(Math.cbrt(prime)));
const turn = (word, bits) => word >>> bits | word << 32 - bits;

function inScript(buffer) {
  const size = buffer.byteLength, padded = new Uint8Array(Math.ceil((size + 9) / 64) * 64);
  const view = new DataView(padded.buffer), w = new Int32Array(64);
  padded.set(new Uint8Array(buffer));
  padded[size] = 0x80;
  view.setUint32(padded.length - 8, size / 2 ** 29);
  view.setUint32(padded.length - 4, size << 3);
  const state = Int32Array.from(PRIMES.slice(0, 8), prime => fraction(Math.sqrt(prime)));
  for (let start = 0; start < padded.length; start += 64) {
    let [a, b, c, d, e, f, g, h] = state;
    for (let i = 0; i < 64; i++) {
      if (i < 16) {
        w[i] = view.getInt32(start + 4 * i);
      } else {
        const x = w[i - 15], y = w[i - 2];
        w[i] = w[i - 16] + (turn(x, 7) ^ turn(x, 18) ^ x >>> 3) + w[i - 7] + (turn(y, 17) ^ turn(y, 19) ^ y >>> 10);
      }
      const first = h + (turn(e, 6) ^ turn(e, 11) ^ turn(e, 25)) + (e & f ^ ~e & g) + ROUNDS[i] + w[i] | 0;
      const second = (turn(a, 2) ^ turn(a, 13) ^ turn(a, 22)) + (a & b ^ a & c ^ b & c) | 0;
      h = g, g = f, f = e, e = d + first | 0, d = c, c = b, b = a, a = first + second | 0;
    }
    [a, b, c, d, e, f, g, h].forEach((word, i) => state[i] += word);
  }
  state.forEach((word, i) => view.setInt32(4 * i, word));
  return padded.subarray(0, 32);
}

/** Resolves to a blob's digest, in hexadecimal. */
export async function sha256(blob) {
  const buffer = await blob.arrayBuffer();
  const digest = crypto.subtle ? new Uint8Array(await crypto.subtle.digest('SHA-256', buffer)) : inScript(buffer);
  return Array.from(digest, byte => byte.toString(16).padStart(2, '0')).join('');
}
