// In the worker: onnxruntime-web, as worker.js drives a runtime.

/* global loadScript, storedValues */

function fromHalf(bits) {
  const exponent = bits >> 10 & 31, fraction = (bits & 1023) / 1024, sign = bits >> 15 ? -1 : 1;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction);
}

function asNumbers({type, dims, data}) {
  const values = type === 'string' ? data : type === 'float16' && data instanceof Uint16Array ?
      Float32Array.from(data, fromHalf) : Float64Array.from(data, Number);
  return {dtype: type, shape: dims, values};
}

async function openRuntime({backend, scripts: [bundle, loader], wasm: [binary], model, data}, store) {
  const module = path => loadScript(path, address => import(address));
  const ort = await module(bundle), {WatchedGpu} = await module('gpu.js');
  await module(loader);  // now, or the runtime would fetch it as it starts
  const wasmBinary = await binary.arrayBuffer();
  Object.assign(ort.env.wasm, {numThreads: 1, wasmPaths: {mjs: new URL(loader, location.href).href}, wasmBinary});
  const [doubling, weights] = await Promise.all([data.doubling, data.weights].map(blob => blob.arrayBuffer()));
  const open = bytes => ort.InferenceSession.create(new Uint8Array(bytes), {executionProviders: [backend]});
  let gpu, doubler, session;
  const watched = work => gpu ? gpu.watch(work) : work();

  function makeInput(spec, warmingUp) {
    const values = storedValues(spec, store);
    if (warmingUp && spec.warmWithZeros) values.fill({bigint: BigInt(0), string: ''}[typeof values[0]] ?? 0);
    return [spec.name, new ort.Tensor(spec.dtype, values, spec.shape)];
  }

  return {
    async start() {
      if (backend === 'webgpu') {
        if (!await navigator.gpu?.requestAdapter()) return 'the browser gave no WebGPU adapter in a worker';
        gpu = new WatchedGpu();
      }
      doubler = await open(doubling);
      return null;
    },
    describe: () => gpu?.describe() ?? {},
    loss: () => gpu?.loss,
    load: async () => session = await open(weights),
    async run(warmingUp) {
      const feeds = Object.fromEntries(model.inputs.map(spec => makeInput(spec, warmingUp)));
      const results = await watched(() => session.run(feeds));
      return model.outputs.map(({name}) => asNumbers(results[name]));
    },
    async double(values) {
      const x = new ort.Tensor('float32', values, [values.length]);
      return Object.values(await watched(() => doubler.run({A: x, B: x})))[0].data;
    },
  };
}
