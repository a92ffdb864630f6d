// Running one kernel on the active backend.

import {requireReachableGradient} from './gradients.mjs';
import {callPublicOp} from './legacy.mjs';
import {implementsMethod} from './methods.mjs';
import {HostTensor} from '../../js/wire.mjs';

// Kernels that take a list of tensors under one name, beside their other inputs.
const LIST_INPUT = {RaggedGather: 'paramsNestedSplits', RaggedTensorToTensor: 'rowPartitionTensors'};

export function upload(tf, {dtype, shape, values}) {
  // Always a copy: the cpu backend keeps the array that it is given.
  if (dtype === 'string') return tf.engine().makeTensor(values.map(s => s.slice()), shape, dtype);
  if (dtype !== 'complex64') return tf.tensor(values.slice(), shape, dtype);
  if (!tf.getKernel('Complex', tf.getBackend()) && !implementsMethod(tf.backend(), 'complex')) {
    throw new Error('this backend does not support complex64');
  }
  const part = offset => tf.tensor(values.filter((_, i) => i % 2 === offset), shape, 'float32');
  return tf.tidy(() => tf.complex(part(0), part(1)));
}

export async function download(tensor, gpu) {
  const read = () => gpu?.read ? gpu.read(tensor) : tensor.data();
  const values = await (tensor.dtype === 'string' ? tensor.bytes() : read());
  if (!values) throw new Error('a tensor has no data to read');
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

/** The kernel's outputs, as a list. */
export function execute({tf, gpu, legacy}, op, tensors, attrs) {
  const work = () => legacy && callPublicOp(tf, op, tensors, attrs) ||
      [tf.engine().runKernel(op, kernelInputs(op, tensors), attrs)].flat(Infinity);
  return gpu ? gpu.withoutForwarding(work) : work();
}

const store = tf => tf.backend().texData ?? tf.backend().tensorMap ?? tf.backend().dataIdMap ?? tf.backend().data;

/** Kernels read an input that is still on the host, if it is small, in place of running a shader. */
function moveToDevice(tf, {size, dtype, dataId}) {
  if (size && dtype !== 'string' && dtype !== 'complex64') tf.backend().uploadToGPU(dataId);
}

/** Returns the outputs, and the names of any inputs that the kernel overwrote or freed. */
export async function runKernel(runtime, {op, inputs, attrs, onDevice}) {
  const {tf, gpu} = runtime;
  requireReachableGradient(tf, op, inputs, attrs);
  const tensors = {}, arrays = {};
  let results = [];
  try {
    for (const [name, host] of Object.entries(inputs)) {
      tensors[name] = upload(tf, host);
      // A shader can't write to its inputs, and reading each back would cost another shader.
      // Only the array that the backend holds can change, in a kernel that works on the host.
      if (gpu) arrays[name] = store(tf).get(tensors[name].dataId).values;
      if (onDevice) moveToDevice(tf, tensors[name]);
    }
    const programsBefore = gpu?.programsRun;
    results = execute(runtime, op, tensors, attrs);
    const onHost = Boolean(gpu) && gpu.programsRun === programsBefore;
    const outputs = await Promise.all(results.map(result => download(result, gpu)));
    const changed = [], freed = [];
    for (const [name, tensor] of Object.entries(tensors)) {
      if (store(tf) && !store(tf).has(tensor.dataId)) {
        freed.push(name);
        continue;
      }
      const values = gpu ? arrays[name] : (await download(tensor)).values;
      if (values && !same(inputs[name].values, values)) changed.push(name);
    }
    return {outputs, changed, freed, onHost};
  } finally {
    tf.dispose([...Object.values(tensors), ...results]);
  }
}
