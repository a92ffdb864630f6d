// Serves runtime.mjs in a browser's tab.

import {serve} from '../../js/tab.mjs';
import {WatchedGpu} from './gpu.mjs';
import {Runtime} from './runtime.mjs';

serve(new Runtime(async ({bundle}) => {
  if (!await navigator.gpu?.requestAdapter()) {
    throw new Error('the browser gave it no WebGPU adapter; try the option gpu=software, or another browser');
  }
  return {gpu: new WatchedGpu(), ort: await import(bundle)};
}));
