// Serves runtime.mjs in a browser's tab.

import {serve} from '../../js/tab.mjs';
import {WatchedGpu} from './gpu.mjs';
import {Runtime} from './runtime.mjs';

// A later start makes a new instance, from the code that the first has compiled.
let gpu, compiled;
WebAssembly.instantiateStreaming = async (response, imports) => {
  if (compiled) (await response).body.cancel();
  const module = await (compiled ??= WebAssembly.compileStreaming(response));
  return {module, instance: await WebAssembly.instantiate(module, imports)};
};

serve(new Runtime(async ({bundle}) => {
  if (!await navigator.gpu?.requestAdapter()) {
    throw new Error('the browser gave it no WebGPU adapter; try the option gpu=software, or another browser');
  }
  (gpu ??= new WatchedGpu()).forgetDevice();
  return {gpu, ort: await import(bundle)};
}));
