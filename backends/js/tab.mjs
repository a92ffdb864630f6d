// Serves a runtime in a browser's tab. Messages come and go as base64, in pieces, through `mailbox`.

import {decode, encode} from './wire.mjs';

function fromBase64(text) {
  return Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), c => c.charCodeAt(0));
}

function toBase64(bytes) {
  return bytes.toBase64?.() ?? btoa(Array.from(bytes, byte => String.fromCharCode(byte)).join(''));
}

class Mailbox {
  constructor(runtime) {
    Object.assign(this, {runtime, request: '', reply: ''});
  }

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

/** `runtime.handle(request)` gives each reply. */
export const serve = runtime => globalThis.mailbox = new Mailbox(runtime);
