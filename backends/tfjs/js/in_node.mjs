// Serves runtime.mjs in Node.

import fs from 'node:fs';
import {createRequire} from 'node:module';
import path from 'node:path';

import {nextRequest, reply} from '../../js/node.mjs';
import {Runtime} from './runtime.mjs';

function load({folder, paths, union}) {
  const require = createRequire(path.join(folder, 'index.js'));
  // Old wasm releases take any `fetch` for a browser's, and give it a file path.
  delete globalThis.fetch;
  const tf = paths.map(each => require(each)).findLast(exported => exported.setBackend);
  // A package may have brought copies of its own.
  const folders = Object.keys(require.cache).map(file => file.match(/^(.*)[\\/]dist[\\/]/)?.[1]);
  const requireLibrary = name => {
    if (union) return require(union);
    if (fs.existsSync(path.join(folder, 'node_modules', name))) return require(name);
    throw new Error(`${name} is not installed`);
  };
  return {
    tf: tf ?? require('@tensorflow/tfjs-core'),
    require: requireLibrary,
    loaded: [...new Set(folders.filter(Boolean))],
    versions: {node: process.versions.node},
    device: `Node ${process.versions.node}, ${process.arch}`,
  };
}

/** Each wasm instance adds listeners, which would keep its heap alive once it is replaced. */
function releaseOldInstances() {
  for (const event of ['uncaughtException', 'unhandledRejection']) {
    for (const listener of process.listeners(event).slice(0, -1)) process.off(event, listener);
  }
}

// The first request names the packages and gets no reply, so that a spare can load them early.
const packages = nextRequest();
const loading = Promise.resolve(packages).then(load);
await loading.catch(() => {});  // `start` reports it

const runtime = new Runtime(() => loading);
for (;;) {
  const answer = await runtime.handle(nextRequest());
  if (answer.crashed || answer.result?.renewed) releaseOldInstances();
  reply(answer);
}
