"""onnxruntime-web: WebAssembly in Node, and WebGPU in Chromium."""
