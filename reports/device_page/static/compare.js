// In the worker: a model's outputs against the reference's, by the rules of `kernelproof check`.

const ARRAYS = {
  float16: Uint16Array, float32: Float32Array, float64: Float64Array, complex64: Float32Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: self.BigInt64Array, bool: Uint8Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: self.BigUint64Array,
};

function storedValues({dtype, stored = dtype, strings, start, end}, store) {
  return strings?.slice() ?? new ARRAYS[stored](store.slice(start, end));
}

/** The error of element `i`, as a share of the tolerance. */
function shareOfTolerance(got, want, i, width, tolerance) {
  if (!tolerance) return got[i] === want[i] ? 0 : Infinity;
  let squares = 0;
  for (let at = i * width; at < (i + 1) * width; at++) {
    if (!Number.isFinite(want[at])) return 0;  // shaders need not have NaN or infinity
    squares += (got[at] - want[at]) ** 2;
  }
  return Number.isNaN(squares) ? Infinity : Math.sqrt(squares) / tolerance;
}

function compareValues(got, want, width, {tolerance, rmsTolerance}) {
  const size = want.length / width;
  let worst = 0, place = 0, wrong = 0, squares = 0;
  for (let i = 0; i < size; i++) {
    const share = shareOfTolerance(got, want, i, width, tolerance);
    if (share > 1) wrong++;
    squares += share ** 2;
    if (share > worst) [worst, place] = [share, i];
  }
  if (!wrong) {
    const rms = tolerance * Math.sqrt(squares / size);
    if (!(rms > rmsTolerance)) return {worst: Math.max(worst, rms / rmsTolerance || 0)};
    const told = `its elements are off by ${rms.toPrecision(2)} on average (RMS), where ` +
        `${rmsTolerance.toPrecision(2)} is allowed (an empirical tolerance)`;
    return {worst: rms / rmsTolerance, told};
  }
  const brief = value => tolerance ? Number(value.toPrecision(7)) : value;
  const show = values => Array.from(values.slice(place * width, (place + 1) * width), brief).join();
  const bound = tolerance ? ` ± ${tolerance.toPrecision(2)} (an empirical tolerance)` : '';
  const zeros = got.every(value => value === 0) ? 'all zeros; ' : '';
  const told = `${zeros}got ${show(got)} at element ${place}, expected ${show(want)}${bound}, ` +
      `in ${wrong} of ${size} elements`;
  return {worst, told};
}

/** A tolerance is null where rounding changes the output, and 0 where it must be exact. */
function compareOutputs(outputs, specs, store, rules) {
  const comparison = {worst: 0, inconclusive: []};
  specs.forEach((spec, index) => {
    const {dtype, shape, values} = outputs[index], {tolerance, blankFails} = rules[index];
    const wrong = (kind, told) =>
        comparison.mismatch ??= {kind, message: `wrong ${kind} in the output ${spec.name}: ${told}`};
    if (dtype !== spec.dtype) return wrong('dtype', `${dtype}, expected ${spec.dtype}`);
    if (tolerance === null && blankFails && values.every(x => x === 0 || !Number.isFinite(x))) {
      return wrong('value', "it holds only zeros or values that aren't finite");
    }
    if (tolerance === null) return comparison.inconclusive.push(spec.name);
    if (`${shape}` !== `${spec.shape}`) return wrong('shape', `[${shape}], expected [${spec.shape}]`);
    const width = dtype === 'complex64' ? 2 : 1;
    const {worst, told} = compareValues(values, storedValues(spec, store), width, rules[index]);
    comparison.worst = Math.max(comparison.worst, Math.min(worst, 1e9));
    if (told) wrong('value', told);
  });
  return comparison;
}
