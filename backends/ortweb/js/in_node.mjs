// Serves runtime.mjs in Node.

import fs from 'node:fs';

import {nextRequest, reply} from '../../js/node.mjs';
import {Runtime} from './runtime.mjs';

const runtime = new Runtime(async ({bundle}) => ({
  ort: await import(bundle),
  versions: {node: process.versions.node},
  device: `Node ${process.versions.node}, ${process.arch}`,
}));
// In Node its loader prints past the console.
const {writeSync} = fs;
fs.writeSync = (descriptor, ...rest) => descriptor > 2 ? writeSync(descriptor, ...rest) : console.log(rest[0]);

for (;;) reply(await runtime.handle(nextRequest()));
