// Evaluates a corpus file's `public_call`, in Node or in a page. Uses no code of kernelproof's.
async function publicCall(tf, backend, corpusCase) {
  if (!await tf.setBackend(backend)) return {unavailable: true};
  const number = value => ({nan: NaN, inf: Infinity, '-inf': -Infinity})[value] ?? Number(value);
  const make = ({dtype, shape, values}) => {
    if (dtype === 'string') return tf.tensor(values, shape, dtype);
    const typed = {int32: Int32Array, bool: Uint8Array}[dtype] ?? Float32Array;
    const part = keep => tf.tensor(typed.from(values.filter(keep), number), shape, dtype.replace('complex64', 'float32'));
    return dtype === 'complex64' ? tf.complex(part((_, i) => i % 2 === 0), part((_, i) => i % 2)) : part(() => true);
  };
  // An app's heap has been used before.
  if (backend === 'wasm') tf.dispose(Array.from({length: 600}, (_, i) => tf.fill([1 + i % 200], 1.3e36, 'float32')));
  const tensors = Object.entries(corpusCase.inputs).map(([name, tensor]) => [name, make(tensor)]);
  const named = tensors.filter(([name]) => isNaN(name));
  const listed = tensors.filter(([name]) => !isNaN(name)).map(([, tensor]) => tensor);
  const contents = () => Promise.all(tensors.map(async ([, tensor]) => String(await tensor.data())));
  const original = await contents();
  const before = tf.backend().numDataIds();
  try {
    const call = new Function('tf', 'inputs', ...named.map(([name]) => name), `return ${corpusCase.public_call}`);
    const result = await call(tf, listed, ...named.map(([, tensor]) => tensor));
    const results = result instanceof tf.Tensor ? [result] : Object.values(result).flat();
    const outputs = [];
    for (const tensor of results) {
      outputs.push({dtype: tensor.dtype, shape: tensor.shape, values: Array.from(await tensor.data(), String)});
    }
    const changed = String(await contents()) !== String(original);
    tf.dispose(results);
    return {outputs, changed, leaked: tf.backend().numDataIds() > before};
  } catch (error) {
    return {error: String(error)};
  }
}
