// Serves runtime.mjs in a page. Messages come and go as base64, in pieces, through `mailbox`.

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

function fromBase64(text) {
  return Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), c => c.charCodeAt(0));
}

function toBase64(bytes) {
  return bytes.toBase64?.() ?? btoa(Array.from(bytes, byte => String.fromCharCode(byte)).join(''));
}

class Mailbox {
  runtime = new Runtime(load);
  request = '';
  reply = '';

  put(piece) {
    this.request += piece;
  }

  async send(lastPiece, size) {
    const bytes = fromBase64(this.request + lastPiece);
    this.request = '';
    const end = 8 + new DataView(bytes.buffer).getUint32(0, true);
    const request = decode(bytes.subarray(8, end), bytes.subarray(end));
    this.reply = toBase64(encode(await this.runtime.handle(request)));
    return this.take(size);
  }

  take(size) {
    const piece = this.reply.slice(0, size);
    this.reply = this.reply.slice(size);
    return piece;
  }
}

globalThis.mailbox = new Mailbox();
