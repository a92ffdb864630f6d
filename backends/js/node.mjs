// Messages in Node: requests on stdin, replies on the descriptor in argv.

import fs from 'node:fs';

import {decode, encode} from './wire.mjs';

function read(size) {
  const bytes = Buffer.allocUnsafe(size);
  for (let done = 0; done < size;) {
    const count = fs.readSync(0, bytes, done, size - done);
    if (!count) process.exit(0);
    done += count;
  }
  return bytes;
}

export function nextRequest() {
  const lengths = read(8);
  return decode(read(lengths.readUInt32LE(0)), read(lengths.readUInt32LE(4)));
}

export function reply(message) {
  const bytes = encode(message), descriptor = Number(process.argv[2]);
  for (let done = 0; done < bytes.length;) done += fs.writeSync(descriptor, bytes, done);
}
