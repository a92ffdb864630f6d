// In the worker: TensorFlow.js, as worker.js drives a runtime.

/* global tf, loadScript, storedValues */

/** `tf.ENV.features`. It holds only the flags that have been asked for, so this asks first. */
function flagDump(backend) {
  const env = tf.env(), prefix = `${backend}_`.toUpperCase();
  for (const name of Object.keys(env.flagRegistry).filter(flag => flag.startsWith(prefix))) {
    try {
      env.get(name);
    } catch {
      // It is asynchronous, or the device can't answer: the dump goes without it.
    }
  }
  return JSON.parse(JSON.stringify(env.features));
}

const DESCRIBERS = {
  webgl({gpgpu: {gl}}) {
    const names = gl.getExtension('WEBGL_debug_renderer_info');
    return {
      device: gl.getParameter(names?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER) ?? 'an unnamed GPU',
      api: gl.getParameter(gl.VERSION),
      max_texture_size: gl.getParameter(gl.MAX_TEXTURE_SIZE),
      max_texture_units: gl.getParameter(gl.MAX_TEXTURE_IMAGE_UNITS),
    };
  },
  webgpu({device: {adapterInfo = {}, limits}}) {
    const {vendor, architecture, description} = adapterInfo;
    return {
      device: [vendor, architecture, description].filter(Boolean).join(' ') || 'an unnamed GPU',
      max_texture_size: limits.maxTextureDimension2D,
      max_buffer_size: limits.maxBufferSize,
      max_storage_buffer_binding_size: limits.maxStorageBufferBindingSize,
    };
  },
};

/** Returns a function that says how the device was lost, or null. TensorFlow.js raises no error. */
function watchForLoss(backend) {
  const {gpgpu, device} = tf.backend(), lostContext = 'the WebGL context was lost';
  let loss = null;
  if (backend === 'webgpu') device.lost.then(({message}) => loss = `the WebGPU device was lost (${message})`);
  // The event tells of a context that is restored before anything looks.
  gpgpu?.gl.canvas.addEventListener('webglcontextlost', () => loss = lostContext);
  return () => gpgpu?.gl.isContextLost() ? lostContext : loss;
}

/** TensorFlow.js fetches its binary as it starts, and gets the copy that the page has verified. */
function locateWasm(binaries, wasm) {
  const verified = new Map(binaries.map((path, i) => [new URL(path, location.href).href, wasm[i]]));
  self.fetch = async address => new Response(verified.get(String(address)), {headers: {'Content-Type': 'application/wasm'}});
  const url = new URL(binaries[0], location.href);
  if (tf.wasm.setWasmPaths) tf.wasm.setWasmPaths(new URL('.', url).href);
  else tf.wasm.setWasmPath(url.href);  // 1.x has one binary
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

async function openRuntime({backend, scripts, binaries, wasm, model, data, flags}, store) {
  for (const path of scripts) await loadScript(path);
  for (const [name, value] of Object.entries(flags)) {
    if (name in tf.env().flagRegistry) tf.env().set(name, value);
  }
  if (binaries.length) locateWasm(binaries, wasm);
  const artifacts = {...JSON.parse(await data.topology.text()), weightData: await data.weights.arrayBuffer()};
  let loaded, lossOfDevice;
  return {
    async start() {
      // After a failure getBackend() still names the failed backend, so only this result tells.
      if (tf.findBackendFactory(backend) && await tf.setBackend(backend)) {
        lossOfDevice = watchForLoss(backend);
        return null;
      }
      if (backend === 'webgl' && !self.OffscreenCanvas) return 'this browser has no WebGL in a worker';
      return `the browser gave TensorFlow.js no ${backend} backend in a worker`;
    },
    describe() {
      const {device, ...limits} = lossOfDevice && DESCRIBERS[backend]?.(tf.backend()) || {};
      return {device, details: {...limits, flags: flagDump(lossOfDevice ? backend : null)}};
    },
    loss: () => lossOfDevice?.(),
    async load() {
      const load = model.format === 'tfjs-layers' ? tf.loadLayersModel : tf.loadGraphModel;
      loaded = await load({load: async () => artifacts});
    },
    run: warmingUp => run(loaded, model, store, warmingUp),
    inHalves: () => !tf.env().getBool('WEBGL_RENDER_FLOAT32_ENABLED'),
    double: values => tf.add(tf.tensor(values), tf.tensor(values)).data(),
  };
}
