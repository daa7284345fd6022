# uv finds this Python, or else downloads it, so the machine's own can be of any version.
PYTHON ?= $(shell cat .python-version)
UV := .venv-tools/bin/uv
RUFF := $(UV) tool run -q ruff==0.17.9
# The NVIDIA driver ships nvidia-smi. A machine that gains one gets CUDA on the next `make`.
GPU_EXTRA := $(if $(shell command -v nvidia-smi),[gpu])
READY := .venv/.ready$(if $(GPU_EXTRA),-gpu)

.PHONY: install quickstart test test-all docs bench lint lock prerequisites

install: $(READY)

quickstart: $(READY)
	.venv/bin/offline-rep quickstart $(QUICKSTART_FLAGS)

test: $(READY)
	.venv/bin/pytest -q -n 2 -m "not slow"

test-all: $(READY)
	.venv/bin/pytest -q -n 2 $(PYTEST_FLAGS)

docs: $(READY)
	NO_MKDOCS_2_WARNING=1 .venv/bin/mkdocs build --strict

bench: $(READY) .venv-peer/.ready
	.venv/bin/python benchmarks/speed.py --peer_python=.venv-peer/bin/python $(BENCH_FLAGS)

.venv-peer/.ready: Makefile | $(UV)
	$(UV) venv -q --clear --python $(PYTHON) .venv-peer
	$(UV) pip install -q --python .venv-peer torch==2.16.0 d3rlpy==2.8.1
	touch $@

lint: $(READY)
	$(RUFF) check .
	$(RUFF) format --check .
	.venv/bin/lint-imports --no-cache
	$(UV) tool run -q --python $(PYTHON) --with $$(grep ^numpy= requirements.lock) mypy==2.5.0

lock: $(UV)
	$(UV) pip compile -q setup.py --extra test --extra tf-agents --extra docs --python $(PYTHON) --no-header \
		--no-annotate --upgrade -o requirements.lock

$(READY): requirements.lock setup.py .python-version | $(UV)
	$(UV) venv -q --clear --python $(PYTHON) .venv
	$(UV) pip install -q --python .venv --compile-bytecode -r requirements.lock -e ".$(GPU_EXTRA)"
	$(UV) pip install -q --python .venv --compile-bytecode --no-deps tf-agents==0.19.0
	touch $@

$(UV): | prerequisites
	python3 -m venv .venv-tools
	.venv-tools/bin/pip install -q --disable-pip-version-check uv

prerequisites:
	@python3 -c 'import ensurepip' || \
		{ echo "Set-up needs python3 with venv. On Debian or Ubuntu: apt-get install python3-venv"; exit 1; }
	@command -v cc >/dev/null || \
		{ echo "Set-up compiles the package arch. On Debian or Ubuntu: apt-get install gcc"; exit 1; }
	@python3 -c 'import ctypes; ctypes.CDLL("libGL.so.1")' 2>/dev/null || \
		{ echo "Procgen needs libGL. On Debian or Ubuntu: apt-get install libgl1"; exit 1; }
	@python3 -c 'import ctypes; ctypes.CDLL("libglib-2.0.so.0")' 2>/dev/null || \
		{ echo "Procgen needs GLib. On Debian or Ubuntu: apt-get install libglib2.0-0"; exit 1; }
