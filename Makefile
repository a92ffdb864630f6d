PYTHON ?= python3
TFJS := .tfjs/4.22.0
ORTWEB := .ortweb/1.31.1
NPM := $(TFJS)/package-lock.json $(ORTWEB)/package-lock.json
BIN := .venv/bin
BACKENDS ?= opencl opengl tfjs-cpu tfjs-wasm

.PHONY: run quick test baseline docs system browser

run: $(NPM)
	$(BIN)/kernelproof run $(BACKENDS:%=--backend %) --tfjs $(TFJS) --ortweb $(ORTWEB) --baseline baselines -n auto $(ARGS)

quick: $(NPM) | browser
	$(BIN)/tox -m quick $(ARGS)

test: $(NPM) | browser
	$(BIN)/tox $(ARGS)

baseline:
	$(MAKE) run ARGS="--update-baseline $(ARGS)"

docs: .venv/installed
	$(BIN)/python docs/generate.py

$(TFJS)/package-lock.json: | .venv/installed
	$(BIN)/kernelproof setup tfjs --version $(notdir $(TFJS)) --dir $(TFJS)

$(ORTWEB)/package-lock.json: | .venv/installed
	$(BIN)/kernelproof setup ortweb --version $(notdir $(ORTWEB)) --dir $(ORTWEB)

.venv/installed: pyproject.toml | system
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kernelproof needs Python 3.11 or later: install one, then run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable . tox tox-uv
	touch $@

system:
	@PYTHON=$(PYTHON) .ci/system-packages

browser:
	@PYTHON=$(PYTHON) .ci/system-packages browser
