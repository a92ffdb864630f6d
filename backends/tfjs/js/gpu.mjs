// Watching the GPU behind a browser backend: what it is, whether it ran, and whether it is lost.

import {watchErrors} from '../../js/webgpu.mjs';

// With their defaults, small tensors never reach the GPU.
const NO_FORWARDING = {
  WEBGL_CPU_FORWARD: false,
  WEBGPU_CPU_FORWARD: false,
  TOPK_LAST_DIM_CPU_HANDOFF_SIZE_THRESHOLD: 0,
};

// Each shape compiles programs that are kept for good, which would outgrow the memory cap.
const MAX_PROGRAMS = 500;

class Gpu {
  programsRun = 0;

  constructor(tf) {
    this.tf = tf;
  }

  countCalls(type, method) {
    const gpu = this, original = type.prototype[method];
    type.prototype[method] = function(...args) {
      gpu.programsRun++;
      return original.apply(this, args);
    };
  }

  /** Calls `work`, which is synchronous, with nothing handed to the CPU for being small. */
  withoutForwarding(work) {
    const env = this.tf.env();
    const names = Object.keys(NO_FORWARDING).filter(name => name in env.flagRegistry);
    const saved = names.map(name => env.get(name));
    for (const name of names) env.set(name, NO_FORWARDING[name]);
    try {
      return work();
    } finally {
      names.forEach((name, i) => env.set(name, saved[i]));
    }
  }

  /** The flags as op tests see them. */
  flags(prefix) {
    const env = this.tf.env();
    const names = Object.keys(env.flagRegistry).filter(name => prefix.test(name)).sort();
    return this.withoutForwarding(() => Object.fromEntries(names.map(n => [n, env.get(n)])));
  }
}

class WebGl extends Gpu {
  advice = 'the browser gave it no WebGL context; try the option gpu=software, or another browser';

  attach() {
    this.gl = this.tf.backend().gpgpu.gl;
    this.countCalls(this.gl.constructor, 'drawElements');
  }

  describe() {
    const {gl} = this;
    const names = gl.getExtension('WEBGL_debug_renderer_info');
    const details = {
      api: gl.getParameter(gl.VERSION),
      max_texture_size: gl.getParameter(gl.MAX_TEXTURE_SIZE),
      max_texture_units: gl.getParameter(gl.MAX_TEXTURE_IMAGE_UNITS),
      flags: this.flags(/^(WEBGL|TOPK|CPU_HANDOFF)_/),
    };
    return {device: gl.getParameter(names?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER), details};
  }

  get loss() {
    return this.gl?.isContextLost() ? 'the WebGL context was lost' : null;
  }

  /** data() polls on a timer, and never resolves once the context is lost. */
  read(tensor) {
    return tensor.dataSync();
  }

  async watch(work) {
    const {binaryCache, gpgpu} = this.tf.backend();
    if (Object.keys(binaryCache).length > MAX_PROGRAMS) {
      for (const [key, {webGLProgram}] of Object.entries(binaryCache)) {
        gpgpu.deleteProgram(webGLProgram);
        delete binaryCache[key];
      }
    }
    return work();
  }
}

class WebGpu extends Gpu {
  advice = 'the browser gave it no WebGPU adapter; try the option gpu=software, or another browser';
  loss = null;

  attach() {
    this.device = this.tf.backend().device;
    this.device.lost.then(({message}) => this.loss = `the WebGPU device was lost: ${message}`);
    this.countCalls(GPUComputePassEncoder, 'dispatchWorkgroups');
  }

  describe() {
    const {adapterInfo: info = {}, limits} = this.device;
    const details = {
      max_texture_size: limits.maxTextureDimension2D,
      max_buffer_size: limits.maxBufferSize,
      max_storage_buffer_binding_size: limits.maxStorageBufferBindingSize,
      max_storage_buffers: limits.maxStorageBuffersPerShaderStage,
      max_workgroups_per_dimension: limits.maxComputeWorkgroupsPerDimension,
      flags: this.flags(/^WEBGPU_/),
    };
    const names = [info.vendor, info.architecture, info.description].filter(Boolean);
    return {device: names.join(' ') || 'an unnamed WebGPU adapter', details};
  }

  read(tensor) {
    return tensor.data();
  }

  /** WebGPU drops invalid work without throwing, and its outputs keep whatever they held. */
  async watch(work) {
    const backend = this.tf.backend();
    if (Object.keys(backend.pipelineCache).length > MAX_PROGRAMS) backend.pipelineCache = {};
    const cached = Object.keys(backend.pipelineCache).length;
    let result, invalid;
    const caught = watchErrors(this.device);
    try {
      result = await work();
    } finally {
      backend.endComputePassEncoder?.();
      if (backend.commandEncoder) backend.submitQueue();  // or the next call would be blamed
      invalid = await caught();
      // A failure that stayed in the cache would recur without its cause.
      const compiled = Object.keys(backend.pipelineCache).slice(cached);
      if (invalid) for (const key of compiled) delete backend.pipelineCache[key];
    }
    if (invalid && result.outputs.some(output => !output.shape.includes(0))) {
      const error = new Error(`WebGPU rejected its work: ${invalid.message.split('\n')[0].replace(/ :\d+:\d+ error:/, '')}`);
      throw Object.assign(error, {silent: true});
    }
    return result;
  }
}

export const Gpus = {webgl: WebGl, webgpu: WebGpu};
