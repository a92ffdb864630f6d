// Serves runtime.mjs in Node: requests on stdin, replies on the descriptor in argv.

import fs from 'node:fs';
import {createRequire} from 'node:module';
import path from 'node:path';

import {Runtime} from './runtime.mjs';
import {decode, encode} from './wire.mjs';

const REPLIES = Number(process.argv[2]);

function load({folder, packages, backend}) {
  const require = createRequire(path.join(folder, 'index.js'));
  const manifest = name => path.join(folder, 'node_modules', name, 'package.json');
  const installed = name => fs.existsSync(manifest(name));
  const versionOf = name => JSON.parse(fs.readFileSync(manifest(name), 'utf8')).version;
  // Old wasm releases take any `fetch` for a browser's, and give it a file path.
  delete globalThis.fetch;

  const core = installed('@tensorflow/tfjs-core') ? '@tensorflow/tfjs-core' : '@tensorflow/tfjs';
  const own = `@tensorflow/tfjs-backend-${backend}`;
  const builtIn = backend === 'cpu' && core === '@tensorflow/tfjs';
  const names = packages.length ? packages : builtIn ? [core] : [core, own];
  let tf;
  const versions = {node: process.versions.node};
  for (const name of names) {
    if (!installed(name)) {
      const wanted = name === own ? `${name}@${versionOf(core)}` : name;
      throw new Error(`${name} is not installed in ${folder}; run \`npm install ${wanted}\` there`);
    }
    const loaded = require(name);
    if (loaded.setBackend) tf = loaded;
    versions[name] = versionOf(name);
  }
  const requirePackage = name => {
    if (names.includes('@tensorflow/tfjs')) return require('@tensorflow/tfjs');
    if (installed(name)) return require(name);
    throw new Error(`${name} is not installed in ${folder}; run \`npm install ${name}@${versionOf(core)}\` there`);
  };
  return {tf: tf ?? require(core), require: requirePackage, versions, device: `Node ${process.versions.node}, ${process.arch}`};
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
