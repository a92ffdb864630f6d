// Loads, warms and judges the model on one backend. It reports as it goes, since it may hang.
// A classic worker, because TensorFlow.js's bundles are classic scripts.

/* global tf, describeDevice, watchForLoss, compareOutputs, storedValues */

class Wrong extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

const times = {};
let lossOfDevice = () => null;

async function step(phase, work, timed) {
  postMessage({phase});
  const start = performance.now(), result = await work();
  if (timed) times[timed] = Math.round((performance.now() - start) * 10) / 10;
  postMessage({times});
  return result;
}

/** Fetches the binary ahead, so that a missing or slow file is not blamed on the backend. */
async function prepareWasm(binaries) {
  const has = flag => tf.env().getAsync?.(flag).catch(() => false);  // 1.x has one binary
  const threads = await has('WASM_HAS_MULTITHREAD_SUPPORT') ? '-threaded' : '';
  const variant = await has('WASM_HAS_SIMD_SUPPORT') ? `${threads}-simd` : '';
  const path = binaries.find(file => file.endsWith(`-wasm${variant}.wasm`)) ?? binaries[0];
  const url = new URL(path, location.href), response = await fetch(url);
  const head = new Uint8Array(await response.arrayBuffer()).subarray(0, 4);
  if (String.fromCharCode(...head) !== '\0asm') {
    throw new Error(`${url} is missing or damaged (HTTP ${response.status})`);
  }
  if (tf.wasm.setWasmPaths) tf.wasm.setWasmPaths(new URL('.', url).href);
  else tf.wasm.setWasmPath(url.href);
}

/** Resolves to why it can't start, or to null. */
async function start(backend) {
  // After a failure getBackend() still names the failed backend, so only this result tells.
  if (tf.findBackendFactory(backend) && await tf.setBackend(backend)) return null;
  if (backend === 'webgpu' && !isSecureContext) return 'WebGPU needs a page served over https';
  if (backend === 'webgl' && !self.OffscreenCanvas) return 'this browser has no WebGL in a worker';
  return `the browser gave TensorFlow.js no ${backend} backend in a worker`;
}

function makeInput(spec, store, warmingUp) {
  const {shape, dtype} = spec;
  if (warmingUp && spec.warmWithZeros) return tf.zeros(shape, dtype);
  const values = storedValues(spec, store);
  if (dtype !== 'complex64') return tf.tensor(values, shape, dtype);
  return tf.complex(...[0, 1].map(part => tf.tensor(values.filter((_, i) => i % 2 === part), shape)));
}

/** As an app runs it: default flags, and the asynchronous read that a lost context hangs. */
async function run(loaded, model, store, warmingUp) {
  const feeds = model.inputs.map(spec => makeInput(spec, store, warmingUp));
  const named = Object.fromEntries(model.inputs.map(({name}, i) => [name, feeds[i]]));
  const results = [model.format === 'tfjs-layers' ?
      loaded.predict(feeds) :
      await loaded[model.dynamic ? 'executeAsync' : 'execute'](named, model.outputs.map(o => o.name)),
  ].flat();
  const outputs = await Promise.all(
      results.map(async result => ({dtype: result.dtype, shape: result.shape, values: await result.data()})));
  // An output may be one of the model's own weights.
  const weights = new Set(Object.values(loaded.weights ?? {}).flat());
  tf.dispose([...feeds, ...results.filter(result => !weights.has(result))]);
  return outputs;
}

/** For a model whose outputs can't show silent zeros. Large enough not to be handed to the CPU. */
async function checkAlive() {
  const ones = tf.tensor(new Float32Array(4096).fill(1));
  if ((await tf.add(ones, ones).data()).some(sum => sum !== 2)) {
    throw new Wrong('value', 'the backend no longer adds 1 and 1 rightly');
  }
}

async function trial({backend, scripts, binaries, standard, halfStandard, model, data, flags}) {
  importScripts('device.js', 'compare.js', ...scripts);
  for (const [name, value] of Object.entries(flags)) {
    if (name in tf.env().flagRegistry) tf.env().set(name, value);
  }
  if (binaries.length) await prepareWasm(binaries);
  const artifacts = {...JSON.parse(await data.topology.text()), weightData: await data.weights.arrayBuffer()};
  const store = await data.tensors.arrayBuffer();

  const refusal = await step('the start', () => start(backend));
  postMessage(describeDevice(refusal ? null : backend));
  if (refusal) return {status: 'unavailable', reason: refusal};
  lossOfDevice = watchForLoss(backend);
  setInterval(() => lossOfDevice() && fail(new Error('the results never came')), 100);

  const load = model.format === 'tfjs-layers' ? tf.loadLayersModel : tf.loadGraphModel;
  const loaded = await step('the load', () => load({load: async () => artifacts}), 'load');
  await step('the warm-up', () => run(loaded, model, store, true), 'first_run');
  const outputs = await step('the run after the warm-up', () => run(loaded, model, store, false), 'steady');
  const inHalves = halfStandard && !tf.env().getBool('WEBGL_RENDER_FLOAT32_ENABLED');
  const {rules, blind, numericModel} = inHalves ? halfStandard : standard;
  const {mismatch, ...measured} = compareOutputs(outputs, model.outputs, store, rules);
  postMessage({...measured, numericModel});
  if (mismatch) throw new Wrong(mismatch.kind, mismatch.message);
  if (blind) await checkAlive();
  if (lossOfDevice()) throw new Error('the answers were right');
  if (!blind) return {status: 'pass'};
  const reason = 'it ran, but on these inputs the outputs are zeros or change with rounding, ' +
      'so its answers are not confirmed';
  return {status: 'uncovered', reason};
}

function fail(error) {
  const text = String(error?.message ?? error).slice(0, 1000), loss = lossOfDevice();
  const missing = /not registered for backend|not yet implemented/.test(text);
  const kind = error instanceof Wrong ? error.kind : missing ? 'missing' : loss ? 'crash' : 'error';
  postMessage({failure: {kind, cause: loss ? `${loss}: ${text}` : text}});
}

onmessage = ({data}) => trial(data).then(verdict => postMessage({verdict}), fail);
