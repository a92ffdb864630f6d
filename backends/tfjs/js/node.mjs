// Serves runtime.mjs in Node: requests on stdin, replies on the descriptor in argv.

import fs from 'node:fs';
import {createRequire} from 'node:module';
import path from 'node:path';

import {Runtime} from './runtime.mjs';
import {decode, encode} from './wire.mjs';

const REPLIES = Number(process.argv[2]);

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

function read(size) {
  const bytes = Buffer.allocUnsafe(size);
  for (let done = 0; done < size;) {
    const count = fs.readSync(0, bytes, done, size - done);
    if (!count) process.exit(0);
    done += count;
  }
  return bytes;
}

const runtime = new Runtime(load);
for (;;) {
  const lengths = read(8);
  const request = decode(read(lengths.readUInt32LE(0)), read(lengths.readUInt32LE(4)));
  const reply = encode(await runtime.handle(request));
  for (let done = 0; done < reply.length;) done += fs.writeSync(REPLIES, reply, done);
}
