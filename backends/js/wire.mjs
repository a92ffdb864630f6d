// Messages to and from Python; wire.py is the other end and describes the format.

const TYPED = {
  float16: Uint16Array, float32: Float32Array, float64: Float64Array, complex64: Float32Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array, bool: Uint8Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const STORED = {Float32Array: 'float32', Int32Array: 'int32', Uint8Array: 'uint8'};

/** A tensor's contents outside any backend. Strings are byte arrays. */
export class HostTensor {
  constructor(dtype, shape, values) {
    Object.assign(this, {dtype, shape, values});
  }
}

const decoder = new TextDecoder(), encoder = new TextEncoder();

/** `header` and `payload` are Uint8Arrays. */
export function decode(header, payload) {
  // A reviver would be called for every number too, which costs more than most kernels.
  const revive = value => {
    if (value === null || typeof value !== 'object') return value;
    if (value.$number) return Number(value.$number);
    if (value.$strings) {
      return new HostTensor('string', value.shape, value.$strings.map(s => Uint8Array.from(s)));
    }
    if (value.$bytes) {
      const part = payload.subarray(...value.$bytes);
      const {buffer} = part.length === part.buffer.byteLength ? part : new Uint8Array(part);
      return new HostTensor(value.dtype, value.shape, new TYPED[value.dtype](buffer));
    }
    for (const key of Object.keys(value)) value[key] = revive(value[key]);
    return value;
  };
  return revive(JSON.parse(decoder.decode(header)));
}

export function encode(message) {
  const chunks = [];
  let size = 0;
  const json = JSON.stringify(message, (key, value) => {
    if (!(value instanceof HostTensor)) return value;
    const {dtype = null, values} = value;
    const shape = Array.from(value.shape);
    if (dtype === 'string') {
      return {dtype, shape, $strings: Array.from(values, s => ArrayBuffer.isView(s) ? Array.from(s) : null)};
    }
    const stored = STORED[values.constructor.name];
    const typed = stored ? values : Float64Array.from(values);
    chunks.push(new Uint8Array(typed.buffer, typed.byteOffset, typed.byteLength));
    size += typed.byteLength;
    return {dtype, shape, stored: stored ?? 'float64', $bytes: [size - typed.byteLength, size]};
  });
  const header = encoder.encode(json);
  const bytes = new Uint8Array(8 + header.length + size);
  new Uint32Array(bytes.buffer, 0, 2).set([header.length, size]);
  let offset = 8;
  for (const chunk of [header, ...chunks]) {
    bytes.set(chunk, offset);
    offset += chunk.length;
  }
  return bytes;
}
