// Makes WebGL behave as on a weak or failing device, by wrapping the real calls.
//
// It is a classic script for a window or a Web Worker. Run it before any context is made:
//
//   globalThis.WEBGL_PROFILE = {lose_context: 5};   // then this file's text
//
// Every key is optional. Calls are counted from 1.
//
//   max_texture_size   what the device reports; a larger texture gets no storage
//   max_texture_units  what the device reports
//   webgl_version      1: no WebGL 2; 0: no WebGL at all
//   half_float         true: it cannot render to float32 textures
//   memory_bytes       a texture that takes the total past this gets no storage (OUT_OF_MEMORY)
//   fail_allocation    this call of createTexture returns null
//   fail_link          this call of linkProgram fails
//   lose_context       the context is lost just before this draw
//
// `webglEmulator.arm({fail_link: 2})` replaces the last three keys and counts afresh.
// `webglEmulator.report()` gives the counts since then, how often a call was made to fail, and the
// peaks of memory since `webglEmulator.measure()`.

(() => {
  const limits = globalThis.WEBGL_PROFILE ?? {};
  const GL = WebGLRenderingContext, GL2 = globalThis.WebGL2RenderingContext ?? {};
  const FLOAT32_TARGETS = ['EXT_color_buffer_float', 'WEBGL_color_buffer_float'];
  const FLOAT32_FORMATS = new Map([[GL2.R32F, 4], [GL2.RG32F, 8], [GL2.RGBA32F, 16]]);
  const TEXEL_BYTES = new Map([...FLOAT32_FORMATS, [GL2.R8, 1], [GL2.R16F, 2], [GL2.RGBA16F, 8]]);
  const HALF_FLOAT_OES = 0x8D61;
  const UNSIZED_BYTES = new Map([[GL.FLOAT, 16], [HALF_FLOAT_OES, 8]]);  // RGBA, in WebGL 1

  const storage = new WeakMap();  // of each texture
  const errors = new WeakMap();  // of each context, until getError is called
  let injections, counts, peaks, liveBytes = 0;

  function arm(chosen) {
    injections = chosen;
    counts = {allocations: 0, links: 0, draws: 0, struck: 0};
  }

  function measure() {
    peaks = {peak_bytes: liveBytes, largest_bytes: 0, largest_texture: [0, 0]};
  }

  function strikes(counter, injection) {
    const due = ++counts[counter] === injections[injection];
    counts.struck += due;
    return due;
  }

  /** `wrapper` gets the context, a function that makes the real call, and the arguments. */
  function wrap(types, names, wrapper) {
    for (const prototype of types.map(type => type?.prototype).filter(Boolean)) {
      for (const name of names.filter(name => name in prototype)) {
        const real = prototype[name];
        prototype[name] = function(...args) {
          return wrapper(this, () => real.apply(this, args), ...args);
        };
      }
    }
  }

  const wrapGl = (names, wrapper) => wrap([GL, GL2], names.split(' '), wrapper);

  function refuse(gl, error) {
    counts.struck++;
    errors.set(gl, error);
  }

  function store(gl, call, width, height, texelBytes, float32) {
    const texture = gl.getParameter(gl.TEXTURE_BINDING_2D);
    if (!texture) return call();
    const bytes = width * height * texelBytes, side = Math.max(width, height);
    const total = liveBytes - (storage.get(texture)?.bytes ?? 0) + bytes;
    if (side > (limits.max_texture_size ?? Infinity)) return refuse(gl, gl.INVALID_VALUE);
    if (total > (limits.memory_bytes ?? Infinity)) return refuse(gl, gl.OUT_OF_MEMORY);
    storage.set(texture, {bytes, float32});
    liveBytes = total;
    peaks.peak_bytes = Math.max(peaks.peak_bytes, total);
    peaks.largest_bytes = Math.max(peaks.largest_bytes, bytes);
    const [widest, highest] = peaks.largest_texture;
    if (width * height > widest * highest) peaks.largest_texture = [width, height];
    return call();
  }

  wrap([globalThis.HTMLCanvasElement, globalThis.OffscreenCanvas], ['getContext'], (_, call, kind) => {
    const version = {'webgl2': 2, 'webgl': 1, 'experimental-webgl': 1}[kind] ?? 0;
    return version > (limits.webgl_version ?? 2) ? null : call();
  });

  wrapGl('getParameter', (gl, call, name) => {
    const limit = {
      [gl.MAX_TEXTURE_SIZE]: limits.max_texture_size,
      [gl.MAX_TEXTURE_IMAGE_UNITS]: limits.max_texture_units,
    }[name];
    const real = call();
    return limit && real ? Math.min(limit, real) : real;
  });

  wrapGl('getError', (gl, call) => {
    const error = errors.get(gl);
    return errors.delete(gl) ? error : call();
  });

  if (limits.half_float) {
    wrapGl('getExtension', (gl, call, name) => FLOAT32_TARGETS.includes(name) ? null : call());
    wrapGl('getSupportedExtensions', (gl, call) => call()?.filter(n => !FLOAT32_TARGETS.includes(n)));
    // In WebGL 1, asking for float textures also enables rendering to them.
    wrapGl('checkFramebufferStatus', (gl, call, target) => {
      const status = call();
      if (status !== gl.FRAMEBUFFER_COMPLETE || !gl.getParameter(gl.FRAMEBUFFER_BINDING)) return status;
      const texture = gl.getFramebufferAttachmentParameter(
          target, gl.COLOR_ATTACHMENT0, gl.FRAMEBUFFER_ATTACHMENT_OBJECT_NAME);
      return storage.get(texture)?.float32 ? gl.FRAMEBUFFER_INCOMPLETE_ATTACHMENT : status;
    });
  }

  wrapGl('createTexture', (gl, call) => strikes('allocations', 'fail_allocation') ? null : call());

  wrapGl('texStorage2D', (gl, call, target, levels, format, width, height) =>
    store(gl, call, width, height, TEXEL_BYTES.get(format) ?? 4, FLOAT32_FORMATS.has(format)));

  wrapGl('texImage2D', (gl, call, target, level, format, ...rest) => {
    const fromImage = rest.length === 3;
    const [width, height] = fromImage ? [rest[2].width, rest[2].height] : rest;
    const type = rest[fromImage ? 1 : 4];
    const texelBytes = TEXEL_BYTES.get(format) ?? UNSIZED_BYTES.get(type) ?? 4;
    const float32 = FLOAT32_FORMATS.has(format) || (format === gl.RGBA && type === gl.FLOAT);
    return store(gl, call, width, height, texelBytes, float32);
  });

  wrapGl('deleteTexture', (gl, call, texture) => {
    liveBytes -= storage.get(texture)?.bytes ?? 0;
    storage.delete(texture);
    return call();
  });

  // With no shaders the real link fails, and every later query sees that.
  wrapGl('linkProgram', (gl, call, program) => {
    const shaders = strikes('links', 'fail_link') ? gl.getAttachedShaders(program) ?? [] : [];
    for (const shader of shaders) gl.detachShader(program, shader);
    call();
    for (const shader of shaders) gl.attachShader(program, shader);
  });

  wrapGl('drawElements drawArrays', (gl, call) => {
    if (strikes('draws', 'lose_context')) gl.getExtension('WEBGL_lose_context')?.loseContext();
    return call();
  });

  arm(limits);
  measure();
  globalThis.webglEmulator = {arm, measure, report: () => ({...counts, ...peaks})};
})();
