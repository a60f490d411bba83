"""What a plan holds, and what follows from it."""

import itertools
import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from fairsum_fairness.decisions.rule import Rule
from fairsum_fairness.decisions.settings import CalibrationSettings, DecisionSettings
from fairsum_fairness.description.layout import Layout
from fairsum_fairness.description.settings import DescribeSettings, DescriptionSettings
from fairsum_fairness.evaluation.figures import Axis, Tables
from fairsum_fairness.features import Encoding, Features
from fairsum_fairness.inference import grouping
from fairsum_fairness.methods.base import MethodSettings
from fairsum_fairness.methods.evaluate import EvaluateSettings, Score, TrainedModel
from fairsum_fairness.models.architectures import Architecture
from fairsum_fairness.models.start import StartingModel
from fairsum_fairness.plugins.method import PluginSettings
from fairsum_fairness.plugins.pins import Pin, Role
from fairsum_fairness.problem import Problem
from fairsum_fairness.second_order.settings import NewtonSettings
from fairsum_fairness.settings import Settings
from fairsum_federation.files.documents import Name, describe
from fairsum_federation.plan.about import About
from fairsum_federation.plan.candidates import ValidationSettings
from fairsum_federation.plan.columns import Columns
from fairsum_federation.plan.implied import written_out
from fairsum_federation.plan.method_tables import AnyMethod, settings_of
from fairsum_federation.plan.outcomes import described_forms, other_outcome
from fairsum_federation.plan.privacy import Guarantee, Noise, PrivacySettings
from fairsum_federation.plan.tables import AggregationSettings, EvaluationSettings, NetworkSettings


class PlanContents(Settings):
    """One field for each key or table of a plan's TOML file. Programs use `Plan`, which checks."""

    format: Literal[1]
    name: Name
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    about: About | None = None
    data: Columns
    model: Architecture | None = None
    privacy: PrivacySettings | None = None  # before `method`, whose keys depend on it
    method: SerializeAsAny[AnyMethod]
    description: DescriptionSettings | None = None
    validation: ValidationSettings | None = None
    calibration: CalibrationSettings | None = None
    decision: DecisionSettings | None = None
    evaluation: EvaluationSettings = EvaluationSettings()
    aggregation: AggregationSettings = AggregationSettings()
    network: NetworkSettings = NetworkSettings()

    @model_validator(mode="before")
    @classmethod
    def _write_out_what_is_implied(cls, document: Any) -> Any:
        return written_out(document) if isinstance(document, dict) else document

    @field_serializer("validation")
    def _every_default_of_a_candidate(self, validation: ValidationSettings | None) -> Any:
        whole = [
            each.model_dump(mode="json", include={"model", "method"}, exclude_none=True)
            for each in self.listed_candidates
        ]
        return validation and validation.model_copy(update={"candidates": whole})

    @field_validator("method", mode="before")
    @classmethod
    def _settings_of_the_named_method(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            return table
        # A [privacy] table that failed validation is absent from `info.data`, but was still given.
        private = info.data.get("privacy", True) is not None
        return settings_of(table, getattr(info.data.get("model"), "kind", None), private=private)

    @property
    def private(self) -> PrivacySettings:
        """The `[privacy]` table. Raises `ValueError` if the plan has none."""
        if self.privacy is None:
            raise ValueError("this plan has no [privacy] table")
        return self.privacy

    def guarantee(self, noise: Noise, sites: int) -> Guarantee:
        """What a private plan guarantees with this noise and this many sites."""
        return Guarantee(
            epsilon=self.private.epsilon,
            delta=self.private.delta,
            unit="person" if self.data.id else "record",
            sites=sites,
            honest_sites=noise.honest_sites,
            epsilon_if_others_collude=noise.epsilon_if_others_collude,
            accountant=noise.accountant,
        )

    @property
    def plugins(self) -> dict[Role, tuple[str, Pin]]:
        """The name and the pin of each plug-in that the plan uses."""
        found: dict[Role, tuple[str, Pin]] = {}
        if self.model and self.model.plugin:
            found["model"] = self.model.kind, self.model.plugin
        if isinstance(self.method, PluginSettings):
            found["method"] = self.method.name, self.method.plugin
        return found

    @property
    def training(self) -> MethodSettings | None:
        """The settings of the training method, unless the plan only evaluates."""
        return self.method if isinstance(self.method, MethodSettings) else None

    @property
    def trains(self) -> bool:
        """Whether the plan trains a model."""
        return self.training is not None

    @property
    def unknown(self) -> str | None:
        """What the method does with records in no group, if the plan says."""
        return getattr(self.method, "unknown", None)

    @property
    def takes_newton_steps(self) -> bool:
        """Whether the method is FedMinMax with `recipe = "newton"`."""
        return isinstance(self.method, NewtonSettings)

    @property
    def only_describes(self) -> bool:
        """Whether the method is `describe`."""
        return isinstance(self.method, DescribeSettings)

    @property
    def describes(self) -> bool:
        """Whether the study publishes a description, alone or before it trains."""
        return self.only_describes or self.description is not None

    @property
    def description_layout(self) -> Layout:
        """What a description of this plan's columns sums."""
        forms = described_forms(self.data)
        return Layout(self.rows_problem, self.tables, forms, private=self.privacy is not None)

    @property
    def tests_on_training_rows(self) -> bool:
        """Whether a site that gives no test file evaluates on the rows that it has trained on."""
        return self.method.name == "glm" and not self.holdout

    @property
    def rounds(self) -> int:
        """The most training rounds that the plan has, over all its candidates."""
        return sum(each.training.rounds for each in self.candidates if each.training)

    @property
    def has_candidates(self) -> bool:
        """Whether the plan lists the models to choose from."""
        return bool(self.validation and self.validation.candidates)

    @cached_property
    def listed_candidates(self) -> list[Self]:
        """A plan for each entry of `validation.candidates`."""
        shared = {key: getattr(self, key) for key in ("format", "name", "seed", "data", "privacy")}
        shared |= {"evaluation": self.evaluation, "aggregation": self.aggregation}
        plans = []
        for number, each in enumerate(self.validation.candidates if self.validation else [], 1):
            try:
                plans.append(self.model_validate(shared | each))
            except ValidationError as error:
                fault = describe(error)[0]
                raise ValueError(f"validation.candidates, number {number}: {fault}") from error
        return plans

    @property
    def candidates(self) -> list[Self]:
        """A plan for each model that is trained. Without a list of them, it is this plan alone."""
        return self.listed_candidates or [self]

    @property
    def start(self) -> StartingModel | None:
        """The earlier run's model that training starts from."""
        return self.model.start if self.model else None

    @property
    def earlier_model(self) -> StartingModel | TrainedModel | None:
        """The model of an earlier run that the coordinator needs, to start from or to evaluate."""
        return self.start or self.trained

    @property
    def model_form(self) -> object:
        """All that two plans must agree on for a model of one to be a model of the other."""
        training_only = {"start", "l2", "min_leaf"}
        model = self.model.model_dump(exclude=training_only) if self.model else {}
        if model.get("kind") == "linear":
            model["kind"] = "logistic"
        inputs = [
            (name, feature.names, feature.range, feature.transform, feature.shape, feature.date)
            for name, feature in self.data.features.items()
        ]
        return model, inputs, self.data.label_axis, self.problem.other_outcome

    @property
    def fits_a_rule(self) -> bool:
        """Whether a calibration or thresholds are fitted on the validation rows."""
        return bool(self.calibration or (self.decision and self.decision.needs_data))

    @cached_property
    def given_rule(self) -> Rule:
        """As much of the rule as needs no fitting: an evaluated run's, and a fixed threshold."""
        rule = (self.trained and self.trained.rule) or Rule()
        if self.calibration:
            rule = Rule()
        if self.decision is None:
            return rule
        thresholds = [] if self.decision.value is None else [self.decision.value]
        return rule.without_thresholds().model_copy(update={"thresholds": thresholds})

    @property
    def trained(self) -> TrainedModel | None:
        """The earlier run's model that this plan evaluates."""
        return self.method.trained if isinstance(self.method, EvaluateSettings) else None

    @property
    def score(self) -> Score | None:
        """The column that this plan evaluates."""
        return self.method.subject if isinstance(self.method, EvaluateSettings) else None

    @property
    def favourable(self) -> str | None:
        """The side of the threshold that is good for a person, if the plan names one."""
        return self.method.favourable if isinstance(self.method, EvaluateSettings) else None

    @property
    def favours_below(self) -> bool:
        """Whether the records that are not flagged count as selected."""
        return self.favourable == "below"

    @property
    def counts_unlabelled(self) -> bool:
        """Whether records without a label count in selection rates. No share may be set apart."""
        is_binary = self.problem.predicts_classes and self.problem.classes == 2
        return is_binary and not (self.trains or self.validation or self.only_describes)

    @property
    def needs_detailed_figures(self) -> bool:
        """Whether the plan has a key, or lacks a label, that the first evaluation cannot handle."""
        score = self.score
        is_new_score = score and (score.bands or score.threshold is None or not self.data.has_label)
        return bool(
            is_new_score or self.favourable or self.evaluation.min_group_share or self.data.weight
        )

    @property
    def retries(self) -> int:
        """How many rounds a site may answer again with fresh noise."""
        if self.privacy is None or self.aggregation.threshold is None:
            return 0
        usual = max(self.rounds // 20, 3)
        return usual if self.privacy.retries is None else self.privacy.retries

    @property
    def holdout(self) -> float:
        """The share of rows held out for testing. It is 1 if the plan only evaluates."""
        return self.evaluation.holdout if self.trains else 1.0

    @cached_property
    def axes(self) -> dict[str, Axis]:
        """Each attribute and the label, by column name."""
        axes = (*self.data.attribute_axes, self.data.label_axis)
        return {axis.name: axis for axis in axes if axis.name}

    @property
    def tables(self) -> Tables:
        """The columns that an evaluation breaks its figures down by."""
        axes = tuple(self.data.attribute_axes)
        return Tables(axes, self.data.label_axis, tuple(self.group_columns))

    @property
    def group_columns(self) -> list[str]:
        """The columns whose combinations of values are the training groups."""
        return self.method.group_columns(self.data.label_axis.name)

    @cached_property
    def groups(self) -> list[dict[str, str]]:
        """The training groups, in the order of their codes. Without any, one holds all rows."""
        names = self.group_columns
        combinations = itertools.product(*(self.axes[name].values for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    @cached_property
    def problem(self) -> Problem:
        """The learning problem: its model, loss, and numbers of inputs, classes and groups."""
        return self._problem(self.model.encoding if self.model else "one-hot")

    @cached_property
    def rows_problem(self) -> Problem:
        """The problem by which sites read their rows. Each model can make its inputs from codes."""
        is_one_hot = self.problem.encoding == "one-hot" and not self.has_candidates
        is_one_hot = is_one_hot and not (
            (self.describes or self.unknown == "infer") and self.data.features
        )
        return self.problem if is_one_hot or self.data.array_shapes else self._problem("codes")

    @property
    def _grouping(self) -> grouping.Grouping:
        places = {name: place for place, name in enumerate(self.data.attributes)}
        columns = tuple(map(places.get, self.group_columns))
        return grouping.Grouping(self.tables.widths, columns, len(self.data.label_axis.values))

    def _problem(self, encoding: Encoding) -> Problem:
        data = self.data
        features = None
        input_shape = (3 if self.score.bands else 2,) if self.score else data.input_shape
        if data.features and not data.array_shapes:
            features = Features(tuple(len(each.names) for each in data.features.values()))
            input_shape = (features.inputs(encoding),)
        rounds_of_trees = 0
        if self.model and self.model.kind == "trees":
            rounds_of_trees = (self.earlier_model and self.earlier_model.rounds_of_trees) or 0
            rounds_of_trees += self.training.rounds if self.training else 0
        return Problem(
            architecture=self.model,
            loss=self.method.loss,
            input_shape=input_shape,
            numeric=data.numeric_inputs if encoding == "one-hot" else 0,
            classes=len(self.data.label_axis.values),
            groups=math.prod(len(self.axes[name].values) for name in self.group_columns),
            cells=math.prod(len(axis.values) + 1 for axis in self.data.attribute_axes),
            features=features,
            encoding=encoding,
            most_rounds_of_trees=rounds_of_trees,
            other_outcome=other_outcome(data, self.method.loss),
            is_weighted=bool(data.weight),
            grouping=self._grouping if self.unknown == "infer" else None,
        )
