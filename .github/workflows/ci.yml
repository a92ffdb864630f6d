name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include:
          - {python: "3.11", env: "lint,types,py311,lowest"}
          - {python: "3.12", env: py312}
          - {python: "3.13", env: py313}
          - {python: "3.11", env: coverage}
          - {python: "3.11", env: "tensorflow,torch"}
          - {python: "3.11", env: "compilers,mobile,litert"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test ARGS="-e ${{ matrix.env }}"
      - if: matrix.env == 'coverage'
        uses: actions/upload-artifact@v4
        with:
          name: code-coverage
          path: htmlcov

  suites:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        backend: [opencl, opengl, tfjs-cpu, tfjs-wasm, tfjs-webgl, tfjs-webgpu, onnxruntime, openvino, ortweb-wasm, ortweb-webgpu, inductor, torch-onnx, executorch, executorch-xnnpack, litert-cpu, litert-xnnpack, litert-gpu]
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test ARGS="-e ${{ matrix.backend }} -- --kp-shard=${{ matrix.shard }}/2"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.backend }}-${{ matrix.shard }}
          path: kernelproof-report

  report:
    needs: suites
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - run: pip install .
      - run: kernelproof merge shards/* --out report
      - if: ${{ !cancelled() }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report
