// Serves runtime.mjs in a page. It posts each reply, and the response is the next request.

import {Gpus} from './gpu.mjs';
import {Runtime} from './runtime.mjs';
import {decode, encode} from './wire.mjs';

function addScript(src) {
  return new Promise((resolve, reject) => {
    // A script that throws still counts as loaded; only the window hears of it.
    const fail = event => reject(new Error(event.message ?? `the page could not load ${src}`));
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

const runtime = new Runtime(load);
for (let reply = new Uint8Array(); ;) {
  const response = await fetch('exchange', {method: 'POST', body: reply});
  const bytes = new Uint8Array(await response.arrayBuffer());
  if (!bytes.length) break;
  const end = 8 + new DataView(bytes.buffer).getUint32(0, true);
  reply = encode(await runtime.handle(decode(bytes.subarray(8, end), bytes.subarray(end))));
}
