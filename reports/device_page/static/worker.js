// Loads, warms and judges the model on one backend. It reports as it goes, since it may hang.
// A classic worker, because TensorFlow.js's bundles are classic scripts.

/* global openRuntime, compareOutputs */

const SOFTWARE_RENDERER = /swiftshader|llvmpipe|lavapipe|basic render/i;

class Wrong extends Error {
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

const EMPTY_MODULE = Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0);

const times = {};
let runtime;

/** Runs a script of the folder through `load`. All are loaded before the first step, which is the device's. */
async function loadScript(path, load = importScripts) {
  postMessage({fetching: path});
  try {
    return await load(new URL(path, location.href).href);
  } catch (error) {
    // These are how importScripts and import() say that it never ran.
    if (error.name === (load === importScripts ? 'NetworkError' : 'TypeError')) postMessage({unloaded: true});
    throw error;
  }
}

/** Only a policy refuses an empty module, and its event would come after the runtime's failure. */
function probeWasm() {
  try {
    new WebAssembly.Module(EMPTY_MODULE);
  } catch {
    postMessage({violated: 'script-src'});
  }
}

async function step(phase, work, timed) {
  postMessage({phase});
  const start = performance.now(), result = await work();
  if (timed) times[timed] = Math.round((performance.now() - start) * 10) / 10;
  postMessage({times});
  return result;
}

/** For a model whose outputs can't show silent zeros. Large enough not to be handed to the CPU. */
async function checkAlive() {
  if ((await runtime.double(new Float32Array(4096).fill(1))).some(sum => sum !== 2)) {
    throw new Wrong('value', 'the backend no longer adds 1 and 1 rightly');
  }
}

function describeDevice() {
  const processor = `${navigator.platform}, ${navigator.hardwareConcurrency} cores`;
  const {device = processor, details} = runtime.describe();
  return {device, software: SOFTWARE_RENDERER.test(device), details};
}

async function trial(job) {
  const {backend, standard, halfStandard, model} = job, store = await job.data.tensors.arrayBuffer();
  for (const path of ['compare.js', `${job.runtime}.js`]) await loadScript(path);
  if (job.wasm.length && self.WebAssembly) probeWasm();
  runtime = await openRuntime(job, store);

  const refusal = await step('the start', () => runtime.start());
  postMessage(describeDevice());
  if (refusal) {
    const insecure = backend === 'webgpu' && !isSecureContext;
    return {status: 'unavailable', reason: insecure ? 'WebGPU needs a page served over https' : refusal};
  }
  setInterval(() => runtime.loss() && fail(new Error('the results never came')), 100);

  await step('the load', () => runtime.load(), 'load');
  await step('the warm-up', () => runtime.run(true), 'first_run');
  const outputs = await step('the run after the warm-up', () => runtime.run(false), 'steady');
  const {rules, blind, numericModel} = halfStandard && runtime.inHalves() ? halfStandard : standard;
  const {mismatch, ...measured} = compareOutputs(outputs, model.outputs, store, rules);
  postMessage({...measured, numericModel});
  if (mismatch) throw new Wrong(mismatch.kind, mismatch.message);
  if (blind) await checkAlive();
  if (runtime.loss()) throw new Error('the answers were right');
  if (!blind) return {status: 'pass'};
  const reason = 'it ran, but on these inputs the outputs are zeros or change with rounding, ' +
      'so its answers are not confirmed';
  return {status: 'uncovered', reason};
}

function fail(error) {
  if (error instanceof EvalError) postMessage({violated: 'script-src'});
  const text = String(error?.message ?? error).slice(0, 1000), loss = runtime?.loss();
  const missing = /not registered for backend|not yet implemented|Could not find an implementation/.test(text);
  const kind = error instanceof Wrong ? error.kind : missing ? 'missing' : loss ? 'crash' : 'error';
  postMessage({failure: {kind, cause: loss && loss !== text ? `${loss}: ${text}` : text}});
}

onmessage = ({data}) => trial(data).then(verdict => postMessage({verdict}), fail);
addEventListener('securitypolicyviolation', ({disposition, effectiveDirective}) => {
  if (disposition === 'enforce') postMessage({violated: effectiveDirective});
});
// Once its device is lost, a runtime's own promises reject where nothing awaits them.
onunhandledrejection = event => event.preventDefault();
