// Watching the WebGPU device that onnxruntime-web asks for: what it is, and what it runs or drops.

import {watchErrors} from '../../js/webgpu.mjs';

function after(type, method, observe) {
  const original = type.prototype[method];
  type.prototype[method] = function(...args) {
    const result = original.apply(this, args);
    observe(result, ...args);
    return result;
  };
}

export class WatchedGpu {
  device = null;
  loss = null;
  compiled = 0;
  commands = 0;  // of the latest work
  shaders = new Set();  // that it used
  compilations = new Map();

  /** It must be made before the first session. */
  constructor() {
    const shaderOf = new WeakMap(), attach = device => this.attach(device);
    const remember = (pipeline, {compute}) =>
        Promise.resolve(pipeline).then(made => shaderOf.set(made, compute.module), () => {});
    after(GPUAdapter, 'requestDevice', pending => pending.then(attach, () => {}));
    after(GPUDevice, 'createShaderModule', () => this.compiled++);
    after(GPUDevice, 'createComputePipeline', (pipeline, {compute}) => shaderOf.set(pipeline, compute.module));
    after(GPUDevice, 'createComputePipelineAsync', remember);
    after(GPUComputePassEncoder, 'setPipeline', (_, pipeline) => this.shaders.add(shaderOf.get(pipeline)));
    after(GPUComputePassEncoder, 'dispatchWorkgroups', () => this.commands++);
    after(GPUCommandEncoder, 'copyBufferToBuffer', () => this.commands++);
  }

  attach(device) {
    this.device = device;
    device.lost.then(({message}) => this.device === device && (this.loss = `the WebGPU device was lost: ${message}`));
  }

  forgetDevice() {
    this.device?.destroy();
    Object.assign(this, {device: null, loss: null, compiled: 0, compilations: new Map()});
  }

  describe() {
    const {adapterInfo: info = {}, limits, features} = this.device;
    const names = [info.vendor, info.architecture, info.description].filter(Boolean);
    const details = {
      max_texture_size: limits.maxTextureDimension2D,
      max_buffer_size: limits.maxBufferSize,
      max_storage_buffer_binding_size: limits.maxStorageBufferBindingSize,
      shader_f16: features.has('shader-f16'),
    };
    return {device: names.join(' ') || 'an unnamed WebGPU adapter', details};
  }

  /** Does `work`, and throws if the device dropped any of it, which the runtime may only log. */
  async watch(work) {
    let result, invalid;
    this.commands = 0;
    this.shaders.clear();
    const caught = watchErrors(this.device);
    try {
      result = await work();
    } finally {
      invalid = await caught();
    }
    if (this.loss) throw new Error(this.loss);
    if (invalid && Object.values(result).some(output => output.size)) {
      const error = new Error(`WebGPU rejected its work: ${await this.compileError() ?? invalid.message.split('\n')[0]}`);
      throw Object.assign(error, {silent: true});
    }
    return result;
  }

  /** A pipeline that is kept fails again without its cause, so this asks its shader. */
  async compileError() {
    for (const shader of this.shaders) {
      // Chromium never answers for a shader that has been asked before.
      if (!this.compilations.has(shader)) this.compilations.set(shader, await shader?.getCompilationInfo());
      const error = this.compilations.get(shader)?.messages.find(({type}) => type === 'error');
      if (error) return `a shader doesn't compile: ${error.message.split('\n')[0]}`;
    }
    return null;
  }
}
