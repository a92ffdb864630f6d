// The commands that Python sends to onnxruntime-web, in Node and in a browser alike.

import {HostTensor} from '../../js/wire.mjs';

const asBytes = ({buffer, byteOffset, byteLength}) => new Uint8Array(buffer, byteOffset, byteLength);
const asText = bytes => new TextDecoder().decode(bytes);

function toWire({type, dims, data}) {
  if (type === 'string') return {type, dims, strings: data};
  return {type, dims, bytes: new HostTensor('uint8', [data.byteLength], asBytes(data))};
}

export class Runtime {
  log = null;  // the console's lines, while they are wanted

  /** `load(request)` resolves to `{ort, gpu}`, and what else describes them. */
  constructor(load) {
    this.load = load;
    // The loader binds these as it starts. Errors reach the caller too, so nothing is lost.
    for (const level of ['log', 'info', 'warn', 'error']) console[level] = line => this.log?.push(`${line}`);
  }

  async start(request) {
    const {ort, gpu, ...description} = await this.load(request);
    Object.assign(this, {ort, gpu, sessions: new Map(), provider: gpu ? 'webgpu' : 'wasm'});
    Object.assign(ort.env.wasm, {numThreads: 1, wasmPaths: request.wasmPaths});
    // It is kept, since the native build destroys its device along with its last session.
    this.canary = await this.open(request.canary.values, {});
    await this.runCanary();
    return {...description, ...gpu?.describe()};
  }

  open(model, options) {
    return this.ort.InferenceSession.create(model, {executionProviders: [this.provider], ...options});
  }

  runCanary() {
    return this.canary.run({X: new this.ort.Tensor('float32', [1], [1])});
  }

  async create({handle, model, options}) {
    const start = performance.now();
    this.sessions.set(handle, await this.open(model.values, options));
    return {milliseconds: performance.now() - start, compiled: this.gpu?.compiled};
  }

  async run({handle, inputs, outputs}) {
    const session = this.sessions.get(handle), names = outputs ?? session.outputNames;
    const feeds = Object.fromEntries(inputs.map(([name, {dtype, shape, values}]) =>
        [name, new this.ort.Tensor(dtype, dtype === 'string' ? values.map(asText) : values, shape)]));
    const start = performance.now(), work = () => session.run(feeds, names);
    const results = await (this.gpu ? this.gpu.watch(work) : work());
    return {
      milliseconds: performance.now() - start,
      outputs: names.map(name => toWire(results[name])),
      onHost: this.gpu?.commands === 0,
      compiled: this.gpu?.compiled,
    };
  }

  /** Resolves to what it logs while it loads the model, or fails to. */
  async logOfLoading({model, options}) {
    const lines = this.log = [];
    const session = await this.open(model.values, options).catch(error => {
      if (error instanceof WebAssembly.RuntimeError) throw error;
    });
    await session?.release();
    return {lines, loaded: Boolean(session)};
  }

  async handle(request) {
    try {
      for (const handle of request.released) {
        await this.sessions.get(handle).release();
        this.sessions.delete(handle);
      }
      return {result: await this[request.command](request)};
    } catch (error) {
      // A C++ exception that nothing caught arrives as its address.
      const text = typeof error === 'number' ? 'a C++ exception escaped, with no message' : String(error?.message ?? error);
      if (this.gpu?.loss) return {crashed: this.gpu.loss};
      if (error instanceof WebAssembly.RuntimeError) return {crashed: `WebAssembly trapped: ${text}`};
      const mayPoison = request.command === 'run';
      return {error: text, silent: error?.silent, poisoned: mayPoison && await this.runCanary().then(() => false, () => true)};
    } finally {
      this.log = null;
    }
  }
}
