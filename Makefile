PYTHON ?= python3
VENV ?= .venv
RUNS ?= runs
# cpu or gpu. See docs/installation.md.
DEVICE ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)

BIN := $(VENV)/bin
CONSTRAINTS := constraints/$(DEVICE).txt
EXTRAS_cpu := verl,ray,dev
EXTRAS_gpu := verl,ray,vllm,kernels,dev
UV_INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --constraint $(CONSTRAINTS)
TORCH := $(shell grep '^torch==' $(CONSTRAINTS))
DRY := $(filter 1 true True TRUE yes on,$(DRY_RUN))
ifneq ($(filter-out $(DRY) 0 false False FALSE no off,$(DRY_RUN)),)
$(error DRY_RUN is 1 or 0, true or false, and not $(DRY_RUN))
endif
OPTIONS = $(if $(DRY),dry_run=true) $(ARGS)
CHECK_PYTHON = $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON.")'
REPRODUCE := $(BIN)/python -m shared.workflow --skip
ENVIRONMENTS := install-glm install-harbor install-automationbench install-polybench

.PHONY: $(ENVIRONMENTS) install test test-quick test-peers test-soak test-gpu bench lint run rehearse trial logs demo study study-report reproduce

install: $(VENV)/.installed-$(DEVICE)

$(VENV)/.installed-$(DEVICE): pyproject.toml $(CONSTRAINTS)
	@$(CHECK_PYTHON)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) uv
ifeq ($(DEVICE)-$(shell uname),cpu-Linux)
	$(BIN)/pip install --quiet --no-deps $(TORCH)+cpu 2>/dev/null || $(UV_INSTALL) --torch-backend cpu torch \
		|| echo "No CPU build of torch is within reach, so the larger CUDA build will be installed."
endif
	$(UV_INSTALL) --editable '.[$(EXTRAS_$(DEVICE))]'
	@sh scripts/get-bubblewrap.sh $(VENV)
	touch $@

# make install-NAME builds .venv-NAME, for a stack that conflicts with ours. uv gets a Python that this machine lacks.
PYTHON_glm = $(BIN)/python
# 5.40 drops `past_key_values`, by which we hand a model its cache.
NEEDS_glm = --editable '.[ray,kernels]' 'transformers>=5.27.1,<5.40'
PYTHON_harbor = 3.12
NEEDS_harbor = --editable '.[harbor]'
PYTHON_automationbench = 3.13
NEEDS_automationbench = git+https://github.com/zapier/AutomationBench
PYTHON_polybench = 3.11
NEEDS_polybench = --constraint constraints/polybench.txt \
	git+https://github.com/amazon-science/SWE-PolyBench@9c836c5d7f3cb991934132b77d29e6941d912a07

$(ENVIRONMENTS): install-%: .venv-%/.installed

.venv-%/.installed: pyproject.toml | install
	$(BIN)/uv venv --allow-existing --seed --python $(PYTHON_$*) .venv-$*
	$(BIN)/uv pip install --python .venv-$*/bin/python $(NEEDS_$*)
	touch $@

.venv-polybench/.installed: constraints/polybench.txt

# make logs [LOGS=FILE_OR_FOLDER] [ARGS='key=value ...']. It has a small environment of its own, with no torch.
NEEDS_logs := hydra-core jinja2 psutil pydantic pyyaml rich
logs: .venv-logs/.installed
	@.venv-logs/bin/python -m evaluate.logs $(if $(LOGS),'logs=$${oc.env:LOGS}') run_dir=$(RUNS)/logs $(OPTIONS)

.venv-logs/.installed: constraints/cpu.txt
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-logs
	.venv-logs/bin/pip install --quiet --disable-pip-version-check --constraint constraints/cpu.txt $(NEEDS_logs)
	touch $@

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m 'not peers and not soak'

test-quick: install
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow and not peers and not soak'

test-peers: install
	$(BIN)/pytest -n 2 --dist loadfile -m peers

test-soak: install
	$(BIN)/pytest -n 2 -m soak

test-gpu: install
	$(BIN)/pytest -s -m gpu tests/test_gpu.py

# make bench [ARGS='harness loss --rounds=5']
bench: install
	$(BIN)/python -m benchmarks $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make run|rehearse|trial EXPERIMENT=NAME [DRY_RUN=1] [ARGS='key=value ...']
MODULE_run := shared.workflow
MODULE_rehearse := shared.rehearsal
MODULE_trial := shared.trial
run rehearse trial: install
	$(if $(EXPERIMENT),,$(error Set EXPERIMENT to one of: $(basename $(notdir $(wildcard conf/experiment/*.yaml)))))
	$(BIN)/python -m $(MODULE_$@) $(EXPERIMENT) runs_dir=$(RUNS) $(OPTIONS)

demo: install
	@$(REPRODUCE) desk_autocompact desk_mastery desk_remory --report=$(RUNS)/demo_report --side-by-side \
		runs_dir=$(RUNS) $(OPTIONS)

# make reproduce[-PAPER] [SCALE=desk] [DRY_RUN=1] [SKIP='EXPERIMENT ...'] [ARGS='[EXPERIMENT:]key=value ...']
SCALE ?= full
full_autocompact := $(addsuffix _qwen30b,base base_compact fixed masking clearing hybrid selfcompact swe_compressor \
	compactionrl compactionrl_grpo autocompact_sft autocompact autocompact_ignored autocompact_16k)
full_remory := $(addsuffix _qwen27b,remory summhay automationbench jobbench terminal_bench browsecomp) \
	$(addsuffix _glm,remory terminal_bench browsecomp)
full_released := $(addprefix released_,summhay_qwen27b browsecomp_qwen27b browsecomp_glm)
full_mastery := $(addsuffix _qwen8b,base no_penalty dapo_lite dapo_heavy truncation mastery overcompression transfer) \
	mastery_agent_qwen30b transfer_agent_qwen30b
desk_autocompact := desk_autocompact desk_baselines desk_masking desk_controls
desk_remory := desk_remory
desk_mastery := desk_mastery desk_mastery_baselines
$(SCALE)_papers := $(foreach paper,autocompact remory mastery,$($(SCALE)_$(paper)))

chosen = $(filter-out $(SKIP),$(or $(strip $($(SCALE)_$1)),$(error Choose SCALE=full or desk, and autocompact, remory or mastery. Or at the full scale, released)))
# Of the other environments, those that these experiments use. A dry run builds none, nor does a machine with no GPU.
environments = $(if $(filter-out gpu,$(DRY) $(DEVICE)),,$(if $(filter remory_glm %browsecomp_glm,$1),install-glm) \
	$(if $(filter terminal_bench_% jobbench_%,$1),install-harbor) $(if $(filter automationbench_%,$1),install-automationbench) \
	$(if $(filter $(full_autocompact),$1),install-polybench))

reproduce: reproduce-papers

.SECONDEXPANSION:
reproduce-%: install $$(call environments,$$(call chosen,$$*))
	@$(REPRODUCE) $(call chosen,$*) --report=$(RUNS)/$(SCALE)_$*_report runs_dir=$(RUNS) $(OPTIONS)

# make study[-WORLD] [SEEDS='0 1 2'] [JOBS=2]. So many seeds run side by side, on one thread each.
# `make study` is of the demo's worlds. The others are in docs/studies, and have five seeds.
# If a seed fails, the others are still reported.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
STUDY := study
IN_STUDY = $(if $(filter study,$(STUDY)),$(desk_autocompact) $(desk_mastery) $(desk_remory) desk_combined,$(STUDY))
SEEDS ?= $(if $(filter study,$(STUDY)),0 1 2,0 1 2 3 4)
study: install
	@$(MAKE) --no-print-directory -o install -k -j $(JOBS) $(SEEDS:%=study-seed-%); status=$$?; \
		$(MAKE) --no-print-directory study-report && exit $$status

study-report:
	@$(BIN)/python -m evaluate.report runs=[$(RUNS)/$(STUDY)] run_dir=$(RUNS)/$(STUDY)_report max_trajectories=20 \
		$(filter dry_run=true,$(OPTIONS))

study-staged study-sums study-facts: study-%: install
	@$(MAKE) --no-print-directory -o install study STUDY=study_$*

study-seed-%:
	@mkdir -p $(RUNS)/$(STUDY) && echo "Seed $*: its output goes to $(RUNS)/$(STUDY)/seed-$*.log"
	@OMP_NUM_THREADS=1 $(REPRODUCE) $(IN_STUDY) seed=$* runs_dir=$(RUNS)/$(STUDY)/seed-$* $(OPTIONS) \
		>>$(RUNS)/$(STUDY)/seed-$*.log 2>&1 || { echo "Seed $*: $$(tail -n 1 $(RUNS)/$(STUDY)/seed-$*.log)" >&2; exit 1; }
