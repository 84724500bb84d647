# The papers' figures, which a report shows beside the runs that have these labels.
papers:
  - source: pass rate in % of Qwen3-Coder-30B-A3B on SWE-bench Verified (arXiv 2610.02163).
    beside: [swe_bench_verified, desk]
    figures:
      Base: "30.4"
      Fixed Compaction: "28.8"
      CompactionRL: "32.7"
      SelfCompact: "31.7"
      SWE-Compressor: "31.0"
      AutoCompact-SFT: "32.2"
      AutoCompact: "39.6"
      AutoCompact, calls ignored: "37.7"
      AutoCompact at 16K: "38.0"
  - source: Base's figure again. The paper says that Base seldom called compact(), so it was probably offered it.
    beside: [swe_bench_verified]
    figures: {Base with compact(): "30.4"}
  - source: pass rate in % of Qwen3-Coder-30B-A3B on SWE-PolyBench Verified (arXiv 2610.02163).
    beside: [swe_polybench_verified]
    figures:
      Base: "19.5"
      Base with compact(): "19.5"
      Fixed Compaction: "18.6"
      CompactionRL: "19.8"
      SelfCompact: "20.6"
      SWE-Compressor: "20.1"
      AutoCompact-SFT: "21.7"
      AutoCompact: "24.5"
  - source: joint / coverage / citation on SummHay's 92 queries (arXiv 2610.11287).
    beside: [summhay, released_summhay]
    figures:
      Raw: "43.41"
      Summary: 39.84 / 67.55 / 56.98
      Summary + memory: 43.39 / 67.95 / 61.03
  - source: the gain in points over the summary alone on AutomationBench, with Codex CLI (arXiv 2610.11287).
    beside: [automationbench]
    figures: {Summary + memory: "+9.8 for Qwen"}
  - source: the gain in points over the summary alone on JobBench, with Codex CLI (arXiv 2610.11287).
    beside: [jobbench]
    figures: {Summary + memory: "+7.6 for Qwen"}
  - source: the gain in points over the summary alone on Terminal-Bench 2.1, with Codex CLI (arXiv 2610.11287).
    beside: [terminal_bench, terminal_bench_glm]
    figures: {Summary + memory: "+4.5 for Qwen, +3.3 for GLM"}
  - source: the gain in points over the summary alone on BrowseComp, with Codex CLI (arXiv 2610.11287).
    beside: [browsecomp, browsecomp_glm, released_browsecomp, released_browsecomp_glm]
    figures: {Summary + memory: "+3.0 for Qwen, +4.1 for GLM"}
  - source: >-
      a blind judge's preference on the paper's agent runs, derived from its 345 wins and 122 losses. Its own 70.7 also
      counts 21 ties (arXiv 2610.11287).
    beside: [branches]
    figures: {memory over summary: "73.9"}
  - source: the change in length on AIME24 and AIME25, at equal accuracy (arXiv 2601.06052).
    beside: [aime24, aime25, desk_sums]
    figures: {Mastery gate: −20% to −40%}
  - source: the change in length on LiveCodeBench v6, after training on math (arXiv 2601.06052).
    beside: [livecodebench]
    figures: {Mastery gate: −32%}
  - source: the change in length on MMLU-Redux, after training on math (arXiv 2601.06052).
    beside: [mmlu_redux]
    figures: {Mastery gate: −33%}
  - source: the change on SWE-bench (arXiv 2601.06052).
    beside: [swe_bench_verified_qwen8b, swe_bench_verified_agent]
    figures: {Mastery gate: −13% rounds, Agent with the gate: "−67% tokens, −52% rounds"}
  - source: the largest change in length on a set with no agent, after training the agent (arXiv 2601.06052).
    beside: [aime24_qwen30b, aime25_qwen30b, livecodebench_qwen30b, ifeval_qwen30b, mmlu_redux_qwen30b, lsat_logic_qwen30b]
    figures: {Agent with the gate: up to −44%}
