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
    const ends = new Map();
    wasm._malloc = size => {
      if (!this.enabled) return malloc(size);
      const start = malloc(size + GUARD_BYTES) >>> 0;
      if (start) {
        wasm.HEAPU8.fill(POISON, start, start + size + GUARD_BYTES);
        ends.set(start, start + size);
      }
      return start;
    };
    wasm._free = start => {
      const end = ends.get(start >>> 0);
      if (ends.delete(start >>> 0)) {
        this.overrun ||= wasm.HEAPU8.subarray(end, end + GUARD_BYTES).some(b => b !== POISON);
      }
      if (!this.overrun) free(start);  // the allocator's own records may be gone
    };
  }
}
