// A checked allocator for the wasm backend's heap.
//
// Fresh memory is usually zero and an overrun usually lands on nothing, so such faults come and
// go with the order of calls. Poisoning each buffer and guarding its end makes them repeatable.

const POISON = 0x7b;  // 1.3e36 as float32
const GUARD_BYTES = 256;

export class CheckedHeap {
  constructor(wasm) {
    this.enabled = true;
    this.overrun = false;
    wasm._free(wasm._malloc(1));  // until their first call, both are stubs that replace themselves
    const {_malloc: malloc, _free: free} = wasm;
    const guards = new Map();
    wasm._malloc = size => {
      if (!this.enabled) return malloc(size);
      const start = malloc(size + GUARD_BYTES) >>> 0;
      if (start) {
        // Guards differ, or a kernel that copies past the end of both would go unseen.
        const guard = POISON - 1 - guards.size % 8;
        wasm.HEAPU8.fill(POISON, start, start + size);
        wasm.HEAPU8.fill(guard, start + size, start + size + GUARD_BYTES);
        guards.set(start, {end: start + size, guard});
      }
      return start;
    };
    wasm._free = start => {
      const {end, guard} = guards.get(start >>> 0) ?? {};
      if (guards.delete(start >>> 0)) {
        const bytes = wasm.HEAPU8;
        for (let at = end; at < end + GUARD_BYTES; at++) if (bytes[at] !== guard) this.overrun = true;
      }
      if (!this.overrun) free(start);  // the allocator's own records may be gone
    };
  }
}
