PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
QGIS_VERSIONS ?= 3.44.7 3.40.3
BIN := .venv/bin
READY := .venv/.ready
# One thread in each process: torch's threads would spin against those of the other processes.
# Bytecode is kept, as hundreds of child processes would each compile the engine again.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version $(PYTHON_VERSION) \
	--no-header --no-annotate
UV_PIN := $(shell grep '^uv==' requirements-dev.txt)
SHIPPED := __init__.py metadata.txt pb_tool.cfg LICENSE README.md CHANGELOG.md requirements.txt \
	engine plugin resources

# Each as PROGRAM:DEBIAN-PACKAGE.
TEST_PROGRAMS := zip:zip xvfb-run:xvfb xauth:xauth xdotool:xdotool git:git wine:wine \
	wineserver:wine64 x86_64-w64-mingw32-ld:binutils-mingw-w64-x86-64
export UV_SYSTEM_CERTS := 1

.PHONY: demo quick test test-programs lint zip wheel wheels lock clean

demo: $(READY)
	$(BIN)/calluna demo demo

quick: $(READY)
	$(PYTEST) tests/engine -m "not slow" $(PYTEST_ARGS)

test: $(READY) .qgis/prefixes test-programs
	$(PYTEST) --durations=20 --junitxml=build/tests.xml $(PYTEST_ARGS)

test-programs:
	sh scripts/get_programs.sh $(TEST_PROGRAMS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# The plugin imports the engine through the package that QGIS knows as `calluna`.
	rm -rf build/types && mkdir -p build/types/calluna
	cp -R __init__.py engine plugin build/types/calluna
	cd build/types && ../../$(BIN)/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache calluna

zip: $(READY)
	sh scripts/get_programs.sh zip:zip
	rm -rf build/zip && mkdir -p build/zip dist
	tar -c --exclude __pycache__ --exclude .DS_Store $(SHIPPED) | tar -x -C build/zip
	@# Given a repository, pb_tool adds the commit id, which secret scanners then flag.
	cd build/zip && GIT_DIR=none ../../$(BIN)/pb_tool zip --quick
	mv build/zip/*.zip dist/calluna.zip

wheel: $(READY)
	rm -rf build/lib
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

clean:
	rm -rf build dist demo

$(READY): .python-version pyproject.toml requirements.txt requirements-dev.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet $(UV_PIN)
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements.txt \
		-r requirements-dev.txt --editable .
	touch $@

.qgis/prefixes: scripts/get_qgis.sh | $(READY)
	mkdir -p .qgis
	sh scripts/get_qgis.sh $(QGIS_VERSIONS) > $@.partial
	mv $@.partial $@

# Pins every library at the newest release that pyproject.toml allows. torch pins its own GPU
# libraries, and its builds differ by machine, so it alone has no checksum.
lock: $(READY)
	$(COMPILE) pyproject.toml $(LOCK_ARGS) | grep -vE '^(nvidia|cuda|triton)' > requirements.txt
	echo $(UV_PIN) | cat - requirements.txt | grep -vE '^torch(vision)?==' \
		| $(COMPILE) --no-deps --generate-hashes - > resources/engine-lock.txt
	grep -E '^torch(vision)?==' requirements.txt >> resources/engine-lock.txt

# All that an offline set-up needs on this kind of machine.
wheels: $(READY)
	rm -rf build/wheels
	$(BIN)/pip download --quiet --only-binary :all: --dest build/wheels -r requirements.txt $(UV_PIN)
