// The commands for whole models. One model is loaded at a time.

import {download, upload} from './kernels.mjs';
import {oldReleaseLacks} from './old_kernels.mjs';

const LOADERS = {
  'tfjs-graph': ['@tensorflow/tfjs-converter', 'loadGraphModel'],
  'tfjs-layers': ['@tensorflow/tfjs-layers', 'loadLayersModel'],
};

async function loaderOf(runtime, format) {
  const [name, method] = LOADERS[format];
  return (await runtime.require(name))[method];
}

async function modelSupport(runtime, {format, ops}) {
  const {tf, name} = runtime;
  const old = parseInt(tf.version_core) < 3;
  const missing = ops.filter(op => !tf.getKernel(op, name) && (!old || oldReleaseLacks(tf, op)));
  const absent = await loaderOf(runtime, format).then(() => '', error => error.message.split('\n')[0]);
  return {old, missing, absent};
}

const referenced = tf => tf.engine().state.numDataBuffers;

class Loaded {
  peakBuffers = 0;

  constructor(runtime) {
    this.runtime = runtime;
    this.compiledBefore = this.compiled();
  }

  compiled() {
    const backend = this.runtime.tf.backend();
    const programs = backend.binaryCache ?? backend.pipelineCache;
    return programs && Object.keys(programs).length;
  }

  /** Runs `work` as an app would, only counting buffers and noting which kernel throws. */
  async observe(work) {
    const {tf, heap, gpu} = this.runtime;
    const engine = tf.engine(), original = engine.runKernelFunc;
    let kernel, result;
    engine.runKernelFunc = (...args) => {
      kernel = args[0]?.kernelName ?? args[3];
      const outputs = original.apply(engine, args);
      kernel = null;
      this.peakBuffers = Math.max(this.peakBuffers, this.runtime.countBuffers());
      return outputs;
    };
    if (heap) heap.enabled = false;
    const start = performance.now();
    try {
      result = await this.runtime.watch(work);
    } catch (error) {
      if (kernel && error instanceof Error) error.message += ` (in the kernel ${kernel})`;
      throw error;
    } finally {
      delete engine.runKernelFunc;
      if (heap) heap.enabled = true;
    }
    if (gpu?.loss) throw new Error(gpu.loss);
    const milliseconds = performance.now() - start;
    const compiles = this.compiled() - this.compiledBefore;  // NaN goes as null
    return {...result, milliseconds, compiles, peakBuffers: this.peakBuffers, referenced: referenced(tf)};
  }

  async load({format, description, words, size, outputs, dynamic}) {
    const load = await loaderOf(this.runtime, format);
    const {buffer} = words.values;
    const weightData = size === buffer.byteLength ? buffer : buffer.slice(0, size);
    const artifacts = {...JSON.parse(description), weightData};
    Object.assign(this, {format, outputs, dynamic});
    return this.observe(async () => {
      this.model = await load({load: async () => artifacts});
      return {outputs: []};
    });
  }

  execute(feeds) {
    const {model} = this;
    if (this.format === 'tfjs-layers') {
      if (model.stateful) model.resetStates();  // what it remembers on purpose is no fault
      const tensors = feeds.map(([, tensor]) => tensor);
      return model.predict(tensors, {batchSize: tensors[0].shape[0]});
    }
    return model[this.dynamic ? 'executeAsync' : 'execute'](Object.fromEntries(feeds), this.outputs);
  }

  run({inputs}) {
    const {tf, gpu} = this.runtime;
    return this.observe(async () => {
      const feeds = inputs.map(([name, host]) => [name, upload(tf, host)]);
      let results = [];
      try {
        results = [await this.execute(feeds)].flat();
        return {outputs: await Promise.all(results.map(result => download(result, gpu)))};
      } finally {
        // An output may be one of the model's own weights.
        const weights = new Set(Object.values(this.model.weights ?? {}).flat());
        tf.dispose([...feeds.map(([, tensor]) => tensor), ...results.filter(t => !weights.has(t))]);
      }
    });
  }
}

export function modelCommands(runtime) {
  let loaded;
  return {
    modelSupport: request => modelSupport(runtime, request),
    loadModel: request => (loaded = new Loaded(runtime)).load(request),
    runModel: request => loaded.run(request),
    disposeModel: () => {
      loaded.model.dispose();
      loaded = null;
      return {referenced: referenced(runtime.tf)};
    },
  };
}
