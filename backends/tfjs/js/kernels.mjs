// Running one kernel on the active backend.

import {HostTensor} from './wire.mjs';

// Kernels that take a list of tensors under one name, beside their other inputs.
const LIST_INPUT = {RaggedGather: 'paramsNestedSplits', RaggedTensorToTensor: 'rowPartitionTensors'};

export function upload(tf, {dtype, shape, values}) {
  // Always a copy: the cpu backend keeps the array that it is given.
  if (dtype === 'string') return tf.engine().makeTensor(values.map(s => s.slice()), shape, dtype);
  if (dtype !== 'complex64') return tf.tensor(values.slice(), shape, dtype);
  if (!tf.getKernel('Complex', tf.getBackend())) {
    throw new Error('this backend does not support complex64');
  }
  const part = offset => tf.tensor(values.filter((_, i) => i % 2 === offset), shape, 'float32');
  return tf.tidy(() => tf.complex(part(0), part(1)));
}

export async function download(tensor) {
  const values = await (tensor.dtype === 'string' ? tensor.bytes() : tensor.data());
  return new HostTensor(tensor.dtype, tensor.shape, values);
}

function kernelInputs(op, tensors) {
  const entries = Object.entries(tensors);
  const list = entries.filter(([name]) => /^\d+$/.test(name)).map(([, tensor]) => tensor);
  if (!(op in LIST_INPUT)) return list.length ? list : tensors;
  const named = entries.filter(([name]) => !/^\d+$/.test(name));
  return {...Object.fromEntries(named), [LIST_INPUT[op]]: list};
}

function same(a, b) {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) {
    const equal = typeof a[i] === 'object' ? same(a[i], b[i]) : a[i] === b[i] || a[i] !== a[i] && b[i] !== b[i];
    if (!equal) return false;
  }
  return true;
}

/** Returns the outputs, and the names of any inputs that the kernel overwrote. */
export async function runKernel(tf, {op, inputs, attrs}) {
  const tensors = {};
  let results = [];
  try {
    for (const [name, host] of Object.entries(inputs)) tensors[name] = upload(tf, host);
    results = [tf.engine().runKernel(op, kernelInputs(op, tensors), attrs)].flat(Infinity);
    const outputs = await Promise.all(results.map(download));
    const changed = [];
    for (const [name, tensor] of Object.entries(tensors)) {
      if (!same(inputs[name].values, (await download(tensor)).values)) changed.push(name);
    }
    return {outputs, changed};
  } finally {
    tf.dispose([...Object.values(tensors), ...results]);
  }
}
