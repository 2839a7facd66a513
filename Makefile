# Sets up conda-forge environments and calls CMake. docs/building.md describes the targets and variables.

RUN_ENV_DIR ?= .envs
CUDA ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU' && echo 1 || echo 0)
JOBS ?= $(shell nproc)
BUILD ?= build
LABS ?= 4
PREFIX ?= $(HOME)/.local
DIST ?= dist
TORCH ?= 1
PARTS ?= launch restart warm hang step scale calls snapshot seeing checkpoint commit attach monitor slow goodput sweep search busy
GPU_CHECKS ?= first monitor recipe library
LAST_RELEASE := e122bd0
TEXT := $(or $(DATA),$(BUILD)/source.txt)
TARGETS := run $(if $(filter 1,$(TORCH)),run-train)

VARIANT := $(if $(filter 1,$(CUDA)),cuda,cpu)
# LibTorch is apart from the compiler, so that a build with it reuses all that a build without it has compiled.
ENV := $(abspath $(RUN_ENV_DIR))/toolchain
TORCH_ENV := $(abspath $(RUN_ENV_DIR))/$(VARIANT)
WITH_TORCH := -DRUN_TORCH=ON -DRUN_CUDA=$(CUDA) -DTORCH_ROOT=$(TORCH_ENV)
PACKAGER := $(abspath $(RUN_ENV_DIR))/package
TOOLS := $(abspath $(RUN_ENV_DIR))/tools
CMAKE = PATH="$(ENV)/bin:$$PATH" cmake
TRIPLE := $(shell uname -m)-conda-linux-gnu
PYTEST := PATH="$(TOOLS)/bin:$$PATH" pytest
BUILD_RELEASE = PATH="$(ENV)/bin:$$PATH" tests/build-release $(LAST_RELEASE) "$(RUN_RELEASE)" "$(ENV)" "$(TORCH_ENV)" $(JOBS)
export RUN_ENVS := $(abspath $(RUN_ENV_DIR))
export RUN_BUILD := $(abspath $(BUILD))
export RUN_RELEASE := $(abspath $(BUILD))/release

# $(call configure,FOLDER,OPTIONS) configures again when the options change, and from scratch when the compiler does.
define configure
@compiler="$(ENV) $(CURDIR) $$(cksum <"$(ENV)/.specs")"; \
[ "$$compiler" = "$$(cat $(1)/.compiler 2>/dev/null)" ] || fresh=--fresh; \
[ "$$fresh $(2)" = " $$(cat $(1)/.options 2>/dev/null)" ] || { \
  $(CMAKE) $$fresh -S . -B $(1) -G Ninja -DCMAKE_PREFIX_PATH="$(ENV)" -DCMAKE_BUILD_RPATH="$(ENV)/lib" \
    -DCMAKE_C_COMPILER=$(TRIPLE)-gcc -DCMAKE_CXX_COMPILER=$(TRIPLE)-g++ -DRUN_TESTS=ON -DRUN_WERROR=ON $(2) && \
  echo "$$compiler" >$(1)/.compiler && echo "$(2)" >$(1)/.options; }
endef

.PHONY: build install package demo simulate chaos test test-long test-site test-reference test-slurm-versions sanitized test-sanitize cuda test-cuda-build test-upgrade test-pip test-gpu test-gpu-build test-gpu-checks test-gpu-bench test-aarch64 fuzz lint lint-cuda format bench docs deps clean env tools configure

build: configure
	@$(CMAKE) --build $(BUILD) -j $(JOBS) --target $(TARGETS)

install: build
	@$(CMAKE) --install $(BUILD) --prefix "$(PREFIX)"

package: build
	@envs/create "$(PACKAGER)" envs/package.txt
	@PATH="$(PACKAGER)/bin:$(ENV)/bin:$$PATH" packaging/build $(BUILD) "$(TORCH_ENV)" $(VARIANT) "$(DIST)"

demo: build $(BUILD)/source.txt
	@$(BUILD)/bin/run submit configs/demo.toml --local data.path="$(TEXT)" >/dev/null

test: configure tools
	@tests/install-lab
	@$(CMAKE) --build $(BUILD) -j $(JOBS)
	@$(BUILD_RELEASE) run
	$(BUILD)/tests/unit-tests --gtest_brief=1
	$(BUILD)/tests/train-tests --gtest_brief=1
	! grep -qw avx512f /proc/cpuinfo || ATEN_CPU_CAPABILITY=avx2 $(BUILD)/tests/train-tests --gtest_brief=1 --gtest_filter='Layers.*'
	$(BUILD)/tests/simulator 20000
	$(PYTEST) -n $(LABS) tests/e2e -m 'not long' $(PYTEST_ARGS)

test-long: configure tools
	@tests/install-lab
	@$(CMAKE) --build $(BUILD) -j $(JOBS)
	$(PYTEST) -n $(LABS) tests/e2e -m long $(PYTEST_ARGS)

test-site: TARGETS := run
test-site: build tools
	@tests/install-lab envs/site.txt
	RUN_SITE_FAULTS=$(or $(FAULTS),50) $(PYTEST) -s -v tests/e2e/on_site.py $(PYTEST_ARGS)

simulate: configure
	@$(CMAKE) --build $(BUILD) -j $(JOBS) --target simulator
	$(BUILD)/tests/simulator $(or $(FAULTS),1000000) $(or $(SEED),0)

# The release's own tests of its examples run against this build.
test-upgrade: build tools
	@tests/install-lab
	@$(BUILD_RELEASE) run run-train
	RUN_RELEASE_TRAINS=1 $(PYTEST) -n $(LABS) tests/e2e/test_upgrade.py $(PYTEST_ARGS)
	cd "$(RUN_RELEASE)" && $(PYTEST) -n $(LABS) tests/e2e/test_examples.py tests/e2e/test_package.py -k 'test_examples or installed'

# pip builds the committed code from scratch, which takes minutes.
test-pip: tools
	@tests/install-lab
	$(PYTEST) tests/e2e/pip_from_git.py $(PYTEST_ARGS)

chaos: build tools
	@tests/install-lab
	"$(TOOLS)/bin/python" tests/e2e/chaos.py --faults $(or $(FAULTS),200) --seed $(or $(SEED),0) --labs $(LABS) \
	  $(if $(PROGRAMS),--programs $(PROGRAMS))

test-reference: build tools
	@tests/install-lab
	RUN_SHAKESPEARE="$(or $(DATA),$(RUN_SHAKESPEARE))" $(PYTEST) -s tests/e2e/reference_run.py $(PYTEST_ARGS)

test-slurm-versions: configure tools
	@tests/install-lab
	@$(CMAKE) --build $(BUILD) -j $(JOBS)
	PATH="$(TOOLS)/bin:$$PATH" tests/slurm-versions "$(RUN_ENVS)" $(or $(SLURM),22.05 24.11 26.05) -- -n $(LABS) $(PYTEST_ARGS)

sanitized: env
	$(call configure,build-sanitize,-DRUN_SANITIZE=ON -DRUN_TORCH=OFF -DCMAKE_BUILD_TYPE=None)
	@$(CMAKE) --build build-sanitize -j $(JOBS)

test-sanitize: sanitized tools
	@tests/install-lab
	build-sanitize/tests/unit-tests --gtest_brief=1
	build-sanitize/tests/simulator 1000
	RUN_BUILD="$(abspath build-sanitize)" $(PYTEST) -n $(LABS) tests/e2e -m 'not train and not release' $(PYTEST_ARGS)

cuda:
	$(MAKE) build CUDA=1 BUILD=build-cuda TARGETS='run-train own-model probe'

# Needs no GPU: it links the CUDA variant and trains with it on the CPU. `run` is the same in both.
test-cuda-build: tools
	@tests/install-lab
	$(MAKE) build CUDA=0
	$(MAKE) cuda
	cp $(BUILD)/bin/run build-cuda/bin
	for name in libtorch_cuda libnccl; do ldd build-cuda/bin/run-train | grep "$$name.so.* => /" || exit; done
	RUN_BUILD="$(abspath build-cuda)" $(PYTEST) -n $(LABS) tests/e2e/test_train.py tests/e2e/test_session.py -m 'train and not long' $(PYTEST_ARGS)

# These need no conda and no network: they build against the PyTorch that python3 has. Each is a target of its
# own, for machines that limit how long a command may take.
test-gpu: test-gpu-build
	$(MAKE) test-gpu-checks
	$(MAKE) test-gpu-bench

test-gpu-build: export PATH := $(PATH):$(CURDIR)/.deps/bin
test-gpu-build:
	cmake -S . -B build-gpu -G Ninja -DRUN_TORCH=ON -DRUN_CUDA=ON
	cmake --build build-gpu -j $(JOBS) --target run run-train probe

test-gpu-checks:
	cd tests/gpu && RUN_BUILD="$(abspath build-gpu)" python3 -m unittest -v $(addprefix check_,$(GPU_CHECKS))

test-gpu-bench: $(BUILD)/source.txt
	$(if $(filter checkpoint,$(PARTS)),python3 tests/bench/checkpoint.py build-gpu resources.gpus_per_node=1)
	$(if $(filter step,$(PARTS)),python3 tests/bench/step.py build-gpu "$(TEXT)" gpu)

test-aarch64: env
	PATH="$$PATH:$(ENV)/bin" tests/test-aarch64 "$(ENV)/include"

fuzz: ENV := $(abspath $(RUN_ENV_DIR))/fuzz
fuzz:
	@envs/create "$(ENV)" envs/toolchain.txt envs/fuzz.txt
	$(call configure,build-fuzz,-DRUN_FUZZ=ON -DRUN_SANITIZE=ON -DRUN_TORCH=OFF -DRUN_WERROR=OFF -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++)
	@$(CMAKE) --build build-fuzz -j $(JOBS) --target fuzz-parsers
	mkdir -p build-fuzz/corpus
	awk '{ printf "%s", $$0 >"build-fuzz/corpus/seed-" NR }' tests/fuzz/seeds.txt
	cd build-fuzz && tests/fuzz-parsers corpus -max_total_time=$(or $(FUZZ_SECONDS),300) -max_len=512 -timeout=60 -malloc_limit_mb=256

# Copies Ninja and the libraries of `run` into .deps, to take along to a machine that cannot install them.
deps: env
	mkdir -p .deps/bin .deps/include .deps/lib
	cp -L "$(ENV)/bin/ninja" .deps/bin
	cd "$(ENV)/include" && cp -RL CLI fmt nlohmann rapidjson toml++ utf8 utf8.h xxhash.h psa mbedtls tf-psa-crypto zlib.h zconf.h "$(CURDIR)/.deps/include"
	cp -L "$(ENV)/lib/libtfpsacrypto.a" "$(ENV)/lib/libz.a" .deps/lib

# Clang's analyzer looks into the files of a batch only if the batch has "UnifiedSource" in its path.
lint: LINT := $(BUILD)-lint/$(if $(FILES),alone,UnifiedSource)
lint: env tools
	$(call configure,$(LINT),$(WITH_TORCH) -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DRUN_EACH_ALONE=$(if $(FILES),ON,OFF))
	@$(CMAKE) $(LINT) >/dev/null # for new files
	PATH="$(TOOLS)/bin:$$PATH" .ci/lint $(LINT) $(JOBS) $(FILES)

lint-cuda:
	$(MAKE) lint CUDA=1 BUILD=build-cuda FILES=src/train/gpu_cuda.cpp

format: tools
	git ls-files -co --exclude-standard '*.cpp' '*.hpp' | xargs "$(TOOLS)/bin/clang-format" -i
	"$(TOOLS)/bin/ruff" format --quiet
	"$(TOOLS)/bin/biome" format --write templates >/dev/null

# All parts run, even if one of them fails.
bench: TARGETS += probe crowd skewed-clock
bench: build tools $(BUILD)/source.txt
	@tests/install-lab
	@$(if $(filter commit,$(PARTS)),$(BUILD_RELEASE) run run-train)
	@status=0; for part in $(PARTS); do \
	  case $$part in step | goodput | search) text="$(TEXT)" ;; *) text= ;; esac; \
	  "$(TOOLS)/bin/python" tests/bench/$$part.py $(BUILD) $${text:+"$$text"} || status=1; \
	done; exit $$status

.PHONY: $(BUILD)/source.txt
$(BUILD)/source.txt:
	@mkdir -p $(BUILD)
	@find src include -name '*pp' | LC_ALL=C sort | xargs cat >$@

docs: configure
	@$(CMAKE) --build $(BUILD) --target key-reference run
	$(BUILD)/bin/run manual >share/man/run.1
	$(BUILD)/bin/run schema >share/schema/run.schema.json
	{ sed '/^<!-- The tables below/q' docs/config.md; $(BUILD)/tests/key-reference; } >$(BUILD)/config.md
	mv $(BUILD)/config.md docs/config.md

clean:
	rm -rf build build-* dist

env:
	@envs/create "$(ENV)" envs/toolchain.txt
	@$(if $(filter 1,$(TORCH)),envs/create "$(TORCH_ENV)" envs/$(VARIANT).txt)

tools:
	@envs/create "$(TOOLS)" envs/tools.txt
	@envs/create "$(RUN_ENVS)/trackers" envs/trackers.txt

configure: env
	$(call configure,$(BUILD),$(if $(filter 1,$(TORCH)),$(WITH_TORCH),-DRUN_TORCH=OFF))
