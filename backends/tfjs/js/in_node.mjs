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

/** Forgets the packages and what they left in the global object, so that they load as new. */
function unload() {
  const {cache} = createRequire(import.meta.url);
  for (const file of Object.keys(cache)) delete cache[file];
  for (const name of Reflect.ownKeys(globalThis)) if (!NODES_OWN.has(name)) delete globalThis[name];
}

async function answer(request) {
  if (request.command === 'start') {
    unload();
    runtime = new Runtime(async () => load(request));
  }
  const answered = await runtime.handle(request);
  if (answered.crashed || ['start', 'renew'].includes(request.command)) releaseOldInstances();
  return answered;
}

/** Each reply leaves before the next call starts, so the first that is missing names a crash or a hang. */
async function answerAll(requests) {
  for (const request of requests) {
    const before = runtime.countBuffers(), answered = await answer(request);
    const last = answered.liveBuffers > before;  // a call that may leak is made again at once
    reply({...answered, last});
    if (last) return;
  }
}

const NODES_OWN = new Set(Reflect.ownKeys(globalThis));
let runtime;
for (;;) {
  const request = nextRequest();
  if (request.command === 'all') await answerAll(request.requests);
  else reply(await answer(request));
}
