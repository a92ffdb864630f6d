// The commands that Python sends, for Node and browsers alike.

import {CheckedHeap} from './heap.mjs';
import {runKernel} from './kernels.mjs';
import {legacyKernels} from './legacy.mjs';
import {memoryCommands} from './memory.mjs';
import {implementsMethod} from './methods.mjs';
import {modelCommands} from './models.mjs';

export class Runtime {
  /** `load(request)` loads the packages, and returns `{tf, require, gpu}` and what else describes them. */
  constructor(load) {
    this.load = load;
    this.commands = {
      start: request => this.start(request),
      run: request => this.run(request),
      renew: () => this.replaceBackend(),
      lacks: ({methods}) => methods.filter(name => !implementsMethod(this.tf.backend(), name)),
      ...memoryCommands(this),
      ...modelCommands(this),
    };
  }

  async start(request) {
    const {tf, require, gpu, ...description} = await this.load(request);
    Object.assign(this, {tf, require, gpu, name: request.backend, legacy: request.legacy});
    await this.activate();
    const registered = tf.getKernelsForBackend(this.name).map(k => k.kernelName).filter(Boolean);
    const kernels = this.legacy ? legacyKernels(tf.backend(), registered) : registered;
    return {...description, ...gpu?.describe(), kernels};
  }

  run(request) {
    return this.watch(() => runKernel(this, request));
  }

  /** Does `work`, which gives `{outputs}`, and throws if the GPU dropped any of it. */
  watch(work) {
    return this.gpu ? this.gpu.watch(work) : work();
  }

  async activate() {
    // After a failure getBackend() still names the failed backend, so only this result tells.
    if (!this.tf.findBackendFactory(this.name) || !await this.tf.setBackend(this.name)) {
      const advice = this.gpu ? `: ${this.gpu.advice}` : '';
      throw new Error(`TensorFlow.js could not start its ${this.name} backend${advice}`);
    }
    this.gpu?.attach();
    this.heap = this.name === 'wasm' ? new CheckedHeap(this.tf.backend().wasm) : null;
  }

  /** Replaces the backend's instance, whose memory can't be trusted after a trap or an overrun. */
  async replaceBackend() {
    const factory = this.tf.findBackendFactory(this.name);
    this.tf.backend().dispose = () => {};  // it would run on the damaged heap
    this.tf.removeBackend(this.name);
    this.tf.registerBackend(this.name, factory);
    await this.activate();
  }

  async handle(request) {
    let reply;
    try {
      reply = {result: await this.commands[request.command](request) ?? null};
    } catch (error) {
      const text = String(error?.message ?? error);
      const trapped = error instanceof WebAssembly.RuntimeError || /^abort/i.test(text);
      reply = trapped && this.heap ? {crashed: `WebAssembly trapped: ${text}`} : {error: text, silent: error?.silent};
    }
    if (this.heap?.overrun) reply = {crashed: 'it wrote past the end of a buffer'};
    if (reply.crashed) await this.replaceBackend();
    if (request.command === 'run' && this.gpu?.loss) reply = {crashed: this.gpu.loss};
    return {...reply, liveBuffers: this.countBuffers()};
  }

  countBuffers() {
    try {
      return this.tf.backend().numDataIds();
    } catch {
      return null;  // it didn't start, or can't count
    }
  }
}
