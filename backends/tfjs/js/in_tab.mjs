// Serves runtime.mjs in a browser's tab.

import {serve} from '../../js/tab.mjs';
import {Gpus} from './gpu.mjs';
import {Runtime} from './runtime.mjs';

function addScript(src) {
  return new Promise((resolve, reject) => {
    // A script that throws still counts as loaded; only the window hears of it.
    const fail = event => reject(new Error(event.message ?? `the tab could not load ${src}`));
    const onload = () => resolve(removeEventListener('error', fail));
    addEventListener('error', fail);
    document.head.append(Object.assign(document.createElement('script'), {src, onload, onerror: fail}));
  });
}

async function load({backend, scripts, libraries, flags}) {
  for (const script of scripts) await addScript(script);
  const {tf} = globalThis;
  for (const [name, value] of Object.entries(flags)) tf.env().set(name, value);
  const added = {};
  const require = async name => {
    if (!(name in libraries)) throw new Error(`${name} is not installed`);
    await (added[name] ??= libraries[name] && addScript(libraries[name]));
    return tf;
  };
  return {tf, require, gpu: new Gpus[backend](tf)};
}

serve(new Runtime(load));
