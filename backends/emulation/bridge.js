// Lets Python reach webgl.js in the tab of tfjs-webgl, and shows an injected failure as an app would meet it.

(() => {
  // A lost context has no work left to wait for, so a read that outlasts this never ends.
  const GRACE_MS = 1500;
  let runtime, unknownFlags = [], losing = false, node = null, hang = '';

  const pause = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

  function reached(name) {
    if (!webglEmulator.report().struck) node = name;
  }

  /** TensorFlow.js has no hook for it, but reads a node's category just before running it. */
  function followNodes(executor) {
    for (const item of Object.values(executor?.graph?.nodes ?? {})) {
      const {value} = Object.getOwnPropertyDescriptor(item, 'category');
      if (value) Object.defineProperty(item, 'category', {get: () => (reached(item.name), value)});
    }
  }

  const followed = new WeakSet();
  function before(type, method, observe) {
    const real = type?.prototype[method];
    if (!real || followed.has(real)) return;
    followed.add(type.prototype[method] = function(...args) {
      observe(this);
      return real.apply(this, args);
    });
  }

  function followModels({tf}) {
    before(tf.GraphModel, 'execute', model => followNodes(model.executor));
    before(tf.GraphModel, 'executeAsync', model => followNodes(model.executor));
    before(tf.layers?.Layer, 'apply', layer => reached(layer.name));
  }

  /** With `await data()` as apps do, and if that hangs, with `dataSync()`. */
  async function readAsAnApp(tensor, gl) {
    let settled = false;
    const reading = tensor.data().finally(() => settled = true);
    const settles = milliseconds => Promise.race([reading, pause(milliseconds)]);
    while (!settled && !gl.isContextLost()) await settles(20);
    if (!settled) await settles(GRACE_MS);
    if (settled) return reading;
    hang = `\`await tensor.data()\` does not return (given ${GRACE_MS / 1000} s on an idle device)`;
    return tensor.dataSync();
  }

  /** The adapter turns a lost context into an error, which TensorFlow.js itself never raises. */
  function unmask(gpu) {
    const prototype = Object.getPrototypeOf(gpu);
    Object.defineProperty(gpu, 'loss', {get: () => losing ? null : Reflect.get(prototype, 'loss', gpu)});
    gpu.read = tensor => {
      reached(null);
      return losing ? readAsAnApp(tensor, gpu.gl) : prototype.read.call(gpu, tensor);
    };
  }

  function emptyPool() {
    const {textureManager: pool, gpgpu} = runtime.tf.backend();
    for (const free of Object.values(pool.freeTextures)) {
      for (const item of free.splice(0)) gpgpu.deleteMatrixTexture(item.texture ?? item);
    }
  }

  function dropPrograms() {
    const {binaryCache, gpgpu} = runtime.tf.backend();
    for (const [key, {webGLProgram}] of Object.entries(binaryCache)) {
      gpgpu.deleteProgram(webGLProgram);
      delete binaryCache[key];
    }
  }

  function attach() {
    const {load, commands} = runtime, {run, runModel} = commands;
    runtime.load = async request => {
      const loaded = await load(request), env = loaded.tf.env();
      for (const [name, value] of Object.entries(WEBGL_PROFILE.flags)) {
        if (!(name in env.flagRegistry)) unknownFlags.push(name);
        else if (!(name in request.flags)) env.set(name, value);
      }
      unmask(loaded.gpu);
      return loaded;
    };
    Object.assign(commands, {
      run(request) {
        if (WEBGL_PROFILE.memory_bytes) emptyPool();  // or earlier cases would use up the memory
        return run(request);
      },
      runModel(request) {
        if (WEBGL_PROFILE.profiled) followModels(runtime);
        return runModel(request);
      },
      'emulation.arm'({injections}) {
        webglEmulator.arm(injections);
        losing = 'lose_context' in injections || (losing && runtime.gpu.gl.isContextLost());
        [node, hang] = [null, ''];
      },
      'emulation.report': () => ({...webglEmulator.report(), node, hang, unknownFlags}),
      'emulation.emptyPool': emptyPool,
      'emulation.dropPrograms': dropPrograms,
      'emulation.measure': () => webglEmulator.measure(),
    });
  }

  Object.defineProperty(globalThis, 'mailbox', {
    configurable: true,
    set(mailbox) {
      Object.defineProperty(globalThis, 'mailbox', {value: mailbox});
      runtime = mailbox.runtime;
      attach();
    },
  });
})();
