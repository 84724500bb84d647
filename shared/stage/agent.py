"""The stages that run an agent: the settings from which its core is built."""

from collections.abc import Sequence
from typing import Self

from pydantic import Field, model_validator

from shared.agent.compaction import Compaction
from shared.agent.core import Core, Limits, toolbox_of
from shared.agent.prompts import Prompts
from shared.agent.protocol import Protocol
from shared.hardware import check_driver
from shared.policy.base import Policy, Sampling
from shared.policy.endpoint import Endpoint
from shared.policy.model import Model
from shared.policy.tokens import TokenPolicy
from shared.policy.vllm import Vllm
from shared.run import model_defaults
from shared.run.folder import RunFolder, Summary
from shared.run.habits import Habits
from shared.sizing.dimensions import Dimensions
from shared.sizing.estimate import Estimate
from shared.stage.base import Stage
from shared.stage.policy_demand import policy_demand
from shared.tools.base import Tool
from shared.trajectory.cost import BUDGET_NEEDS_PRICES, Pricing


class AgentStage(Stage):
    """A stage that has an agent's settings, and builds its core around a policy that it is handed."""

    model: Model  # read by the policies that load one
    compaction: Compaction
    must_compact: bool = True  # a run whose compaction never acts is no result. False for a baseline that need not
    protocol: Protocol
    prompts: Prompts
    tools: dict[str, Tool] = Field(default_factory=dict)  # offered in every rollout. The keys serve only overrides
    pricing: Pricing
    agent: Limits
    sampling: Sampling

    @model_validator(mode="after")
    def _budget_has_prices(self) -> Self:
        if self.agent.budget_usd is not None and self.pricing.tariff_for(self.hosted_model) is None:
            raise ValueError(BUDGET_NEEDS_PRICES)
        return self

    @model_validator(mode="after")
    def _tools_fit_together(self) -> Self:
        self.check_tools()
        return self

    @property
    def hosted_model(self) -> str | None:
        """The name of the endpoint's model that it calls, by which named prices are found."""
        return None

    @property
    def habits(self) -> Habits:
        return Habits.of(self.prompts, self.protocol, self.compaction, self.tools).behind(None)

    def begin(self, folder: RunFolder) -> Summary:
        trained_with = model_defaults.habits_for(folder, self.model)
        model_defaults.record(folder, trained_with)
        departures = trained_with.departures(self.habits)
        return {"departures": departures} if departures else {}

    def core(self, policy: Policy) -> Core:
        return Core(
            policy=policy,
            compaction=self.compaction,
            protocol=self.protocol,
            prompts=self.prompts,
            pricing=self.pricing,
            limits=self.agent,
            sampling=self.sampling,
            seed=self.seed,
            config_tools=tuple(self.tools.values()),
        )

    def check_tools(self, task_tools: Sequence[Tool] = ()) -> None:
        """Raise a UserError if the config's tools and these cannot be offered together."""
        toolbox_of([*self.tools.values(), *task_tools], self.compaction, self.prompts)


class ModelStage(AgentStage):
    """An agent stage whose policy the user chooses, with the `policy` group."""

    policy: Policy

    @model_validator(mode="after")
    def _policy_takes_memory(self) -> Self:
        if self.compaction.writer and not self.policy.takes_memory:
            raise ValueError("memory is given to the model as embeddings, which only policy=local and vllm can take")
        return self

    @property
    def hosted_model(self) -> str | None:
        return self.policy.model if isinstance(self.policy, Endpoint) else None

    @property
    def loaded_model(self) -> Model | None:
        return self.policy.model if isinstance(self.policy, TokenPolicy) else None

    def estimate(self, model: Dimensions, gpus: Sequence[float]) -> Estimate:
        window = self.agent.context_window
        writer = self.compaction.writer
        sampling = policy_demand(self.policy, model, window, gpus)
        writing = writer.demand(self.policy, sampling, model, window, len(gpus)) if writer else None
        return Estimate(tuple(demand for demand in (sampling, writing) if demand))

    def check_hardware(self) -> None:
        if isinstance(self.policy, Vllm) and not self.policy.base_url:
            check_driver()

    def ready_core(self, task_ids: Sequence[str] = ()) -> Core:
        """Load the policy and the memory's writer, and give the core."""
        if self.compaction.writer:  # first, since it is the quicker to refuse
            self.compaction.writer.prepare(self.policy)
        self.policy.prepare(task_ids)
        return self.core(self.policy)
