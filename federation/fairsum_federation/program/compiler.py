"""From a plan to its program. This is the one place that says which phases a study has.

counts      holder counts (not in a private run), census, any description, bin edges for trees;
            if groups are inferred, the helper's sums and a count of the groups that it gives
training    for each candidate: the method's preparation if it has one, and its rounds, with a
            validation and an evaluation between them where the plan asks for those
delivery    the count of failed self-checks (not in a private run);
            the fitting of the rule or the search for a score's median, if any; an evaluation

A plan that only evaluates has the last part alone, and one that only describes has the description.
`glm` trains by Newton steps, and then takes one more sum for its coefficients.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypeVar

from fairsum_fairness.description.phase import Describing
from fairsum_fairness.evaluation.count_sums import Coverage
from fairsum_fairness.evaluation.subjects import (
    DeliveredSubject,
    ModelSubject,
    ScoreSubject,
    Subject,
)
from fairsum_fairness.inference.merged import HelperFittingMerged
from fairsum_fairness.inference.phases import HelperFitting, InferredCensus
from fairsum_fairness.methods import METHODS
from fairsum_fairness.methods.base import Method, MethodSettings
from fairsum_fairness.models.merging import Merging
from fairsum_fairness.outcome_evaluation.phase import EvaluatingOutcome
from fairsum_fairness.outcome_evaluation.predictions import GivenPredictions, ModelPredictions
from fairsum_fairness.phases.base import Artifacts, Phase
from fairsum_fairness.phases.census import Census
from fairsum_fairness.phases.census_parts import CensusPart, WeightMeans, label_parts
from fairsum_fairness.phases.column_counts import ColumnCounts
from fairsum_fairness.phases.delivery import CHOSEN, Delivery
from fairsum_fairness.phases.evaluating import Evaluating, EvaluatingWithRule, Reporting
from fairsum_fairness.phases.holders import HolderCount, ValidationHolderCount
from fairsum_fairness.phases.input_counts import (
    CensusWithInputs,
    InputCounts,
    PrivateCensusWithInputs,
)
from fairsum_fairness.phases.median import AboveMedianSubject, MedianSearch
from fairsum_fairness.phases.rule_fitting import RuleFitting, Wishes
from fairsum_fairness.phases.trainer import Candidate, Trainer
from fairsum_fairness.phases.training import Preparation, Rounds, RoundsWithServerTerms, Training
from fairsum_fairness.phases.validating import Choice, Judging, Validating
from fairsum_fairness.plugins.method import PluginMethod, PluginSettings
from fairsum_fairness.private.census import PrivateCensus
from fairsum_fairness.private.methods import PRIVATE_METHODS
from fairsum_fairness.problem import Model
from fairsum_fairness.regression.coefficients import Estimating
from fairsum_fairness.regression.merged import EstimatingMerged, NewtonRoundsMerged
from fairsum_fairness.regression.newton import NewtonRounds
from fairsum_fairness.second_order.method import NewtonMinMax
from fairsum_fairness.second_order.phase import SecondOrderRounds
from fairsum_fairness.second_order.settings import NewtonSettings
from fairsum_fairness.self_checks.checks import SelfChecks
from fairsum_fairness.self_checks.phase import SelfCheckCount
from fairsum_fairness.trees.bin_edges import BinEdges
from fairsum_fairness.trees.levels import Boosting, TreeLevel
from fairsum_fairness.trees.methods import TREE_METHODS
from fairsum_federation.plan.outcomes import form_of
from fairsum_federation.plan.plan import Plan, group_name
from fairsum_federation.program.program import Program
from fairsum_federation.program.stretch import Interlude, Stretch
from fairsum_federation.program.summing import Summing, summing_of

Versions = Mapping[str, int]  # by kind of phase
PhaseT = TypeVar("PhaseT", bound=Phase)

# Every version of every kind. A released one stays here for good, since stored runs need it.
PHASES: list[type[Phase]] = [
    HolderCount,
    ValidationHolderCount,
    Census,
    PrivateCensus,
    CensusWithInputs,
    PrivateCensusWithInputs,
    BinEdges,
    Preparation,
    Rounds,
    RoundsWithServerTerms,
    TreeLevel,
    Validating,
    RuleFitting,
    MedianSearch,
    Evaluating,
    EvaluatingWithRule,
    EvaluatingOutcome,
    NewtonRounds,
    Estimating,
    Describing,
    SelfCheckCount,
    HelperFitting,
    InferredCensus,
    SecondOrderRounds,
]


def compile_plan(plan: Plan, versions: Versions | None = None) -> Program:
    """The program of a plan. Each kind of phase has its newest version, or that in `versions`."""
    summing = summing_of(plan)
    return Program(plan, summing, stretches_of(plan, summing, versions or {}))


def stretches_of(plan: Plan, summing: Summing, versions: Versions) -> list[Stretch]:
    """The plan's phases, in order."""
    return _Compiler(plan, summing, versions).stretches()


def method_of(plan: Plan, settings: MethodSettings) -> Method[Any, Any]:
    """The training method with these settings, in its private form if the plan has `[privacy]`."""
    if isinstance(settings, PluginSettings):
        return PluginMethod(settings, plan.problem)
    if isinstance(settings, NewtonSettings):
        return NewtonMinMax(settings, plan.problem)
    if plan.privacy is None:
        return METHODS[settings.name](settings, plan.problem)
    return PRIVATE_METHODS[settings.name](settings, plan.problem, plan.privacy.sampling_rate)


def merging_of(plan: Plan) -> Merging | None:
    """How the study merges rare categories, or None if it does not."""
    if not (plan.data.merge_rare and plan.trains and plan.problem.features) or plan.privacy:
        return None
    has_other = tuple(bool(each.other) for each in plan.data.features.values())
    return Merging(plan.evaluation.min_cell, has_other)


def checks_of(plan: Plan) -> SelfChecks:
    """The checks that each site of the study makes on its own rows."""
    forms = [form_of(name, each) for name, each in plan.data.features.items()]
    return SelfChecks(plan.rows_problem, forms, plan.data.label_axis, plan.data.attributes.keys())


class _Compiler:
    def __init__(self, plan: Plan, summing: Summing, versions: Versions) -> None:
        self._plan = plan
        self._summing = summing
        self._merging = merging_of(plan)
        # Older versions of these cannot merge, so a proposal that names one is refused.
        needed = (Census.kind, Evaluating.kind) if self._merging else ()
        self._versions = {kind: each for kind, each in versions.items() if kind not in needed}
        self._counts_self_checks = not plan.privacy and (
            not versions or SelfCheckCount.kind in versions
        )
        self._problems = [each.problem for each in plan.candidates]
        self._min_cell = plan.evaluation.min_cell
        self._private = plan.privacy is not None
        self._forms = [form_of(name, each) for name, each in plan.data.features.items()]
        # The first version of the evaluation can carry nothing but a model's parameters and scaler.
        self._has_whole_models = self._newest(Evaluating).version > 1

    def _newest(self, first: type[PhaseT]) -> type[PhaseT]:
        """The wanted version of a kind, or else the newest. Later versions extend the `first`."""
        known = {
            each.version: each
            for each in PHASES
            if each.kind == first.kind and issubclass(each, first)
        }
        return known.get(self._versions.get(first.kind, 0)) or known[max(known)]

    def stretches(self) -> list[Stretch]:
        plan = self._plan
        if plan.only_describes:
            return list(map(Stretch, self._description()))
        if not plan.trains:
            return self._delivering(lambda artifacts: (0, Model.among(artifacts)))
        training = [self._training(number, each) for number, each in enumerate(plan.candidates)]
        last = training[-1][-1]

        def find(artifacts: Artifacts) -> tuple[int, Model]:
            if CHOSEN in artifacts and (choice := Choice.among(artifacts)):
                return choice.candidate, choice.model
            model = last.phase.model(artifacts)
            assert model is not None
            return 0, model

        delivering = self._delivering(find)
        if every := plan.evaluation.every:
            interludes = (*last.interludes, Interlude(delivering[-1].phase, every))
            training[-1][-1] = replace(last, interludes=interludes)
        if plan.method.name == "glm":
            kind = EstimatingMerged if self._merging else self._newest(Estimating)
            delivering.insert(0, Stretch(kind(plan.problem, self._forms, self._min_cell)))
        if self._counts_self_checks and self._has_whole_models:
            counting = self._newest(SelfCheckCount)(self._delivery(find), checks_of(plan))
            delivering.insert(0, Stretch(counting))
        counts = [*self._counts(), *self._description(), *self._bin_edges()]
        before = [*map(Stretch, counts), *self._inference()]
        return [*before, *(each for own in training for each in own), *delivering]

    def _inference(self) -> list[Stretch]:
        problem = self._plan.rows_problem
        if problem.grouping is None:
            return []
        kind = HelperFittingMerged if self._merging else self._newest(HelperFitting)
        fitting = kind(problem, private=self._private)
        return [Stretch(fitting, fitting.sums), Stretch(self._newest(InferredCensus)(problem))]

    def _counts(self) -> list[Phase]:
        """A private run has no holder count, which would be a sum without noise."""
        plan = self._plan
        # A starting model keeps its own scaler.
        scaled = 0 if plan.start else max(problem.numeric for problem in self._problems)
        counted = replace(plan.rows_problem, numeric=scaled)
        holders: list[Phase] = []
        if plan.privacy:
            census: Census = self._newest(PrivateCensus)(counted, plan.privacy.max_records)
        else:
            census = self._newest(Census)(counted)
            names = [group_name(group) for group in plan.groups]
            kinds = [HolderCount, ValidationHolderCount] if plan.validation else [HolderCount]
            least = plan.aggregation.min_holders
            holders = [self._newest(kind)(counted, names, least) for kind in kinds]
        if isinstance(census, CensusWithInputs):
            census.parts = self._census_parts()
        return [*holders, census]

    def _census_parts(self) -> list[CensusPart]:
        problem = self._plan.rows_problem
        parts: list[CensusPart] = []
        dense = [each for each in self._problems if each.features and not each.is_forest]
        if self._merging and problem.grouping:  # the helper that infers the groups reads hats
            shape = (problem.table.inputs("hats"),)
            dense.append(replace(problem, encoding="hats", input_shape=shape))
        if dense:
            widest = max(dense, key=lambda each: each.inputs - each.numeric)
            parts.append(InputCounts(widest, self._min_cell, self._merging))
        for_trees = self._merging if any(each.is_forest for each in self._problems) else None
        if problem.features and (self._counts_self_checks or for_trees):
            parts.append(ColumnCounts(problem, for_trees))
        if not self._plan.start:  # a starting model keeps the scale of its label too
            parts += label_parts(problem, self._min_cell)
        return [*parts, WeightMeans(problem)] if problem.is_weighted else parts

    def _description(self) -> list[Phase]:
        plan = self._plan
        if not plan.describes:
            return []
        share = plan.description.privacy_share if plan.description else 1.0
        rows: Literal["training", "test"] = "training" if plan.trains else "test"
        return [self._newest(Describing)(plan.description_layout, self._min_cell, rows, share)]

    def _bin_edges(self) -> list[Phase]:
        trees = next((each for each in self._problems if each.is_forest), None)
        if trees is None or not trees.table.numbers or self._plan.start:
            return []
        return [self._newest(BinEdges)(trees, self._min_cell)]

    def _training(self, number: int, own: Plan) -> list[Stretch]:
        """The stretches of one candidate. The last has its rounds."""
        plan = self._plan
        assert plan.training is not None
        candidate = Candidate(
            number=number,
            is_alone=len(plan.candidates) == 1,
            min_cell=self._min_cell,
            continues=plan.start is not None,
            earlier_rounds=plan.start.rounds_of_trees if plan.start else 0,
        )
        before: list[Trainer] = []
        lead: list[Trainer] = []
        rounds: Trainer
        if own.method.name == "glm":
            newton = NewtonRoundsMerged if self._merging else self._newest(NewtonRounds)
            rounds = newton(own.problem, candidate, self._forms, own.rounds)
        elif own.problem.is_forest:
            *lead, rounds = self._levels(own, candidate)
        else:
            *before, rounds = self._descent(own, candidate)
        interludes = []
        if validation := plan.validation:
            patience = validation.validations_without_gain(own.rounds, private=self._private)
            phase = self._newest(Validating)(
                rounds, Judging(plan.training, patience, self._private)
            )
            every = validation.rounds_between(own.rounds, private=self._private)
            interludes.append(Interlude(phase, every, at_the_end=True))
        return [*map(Stretch, before), Stretch(rounds, own.rounds, (*lead,), (*interludes,))]

    def _levels(self, own: Plan, candidate: Candidate) -> list[Trainer]:
        model = own.problem.architecture
        assert model is not None
        assert model.l2 is not None
        assert model.min_leaf is not None
        boosting = Boosting(
            weighting=TREE_METHODS[own.method.name](own.method, own.problem),
            candidate=candidate,
            l2=model.l2,
            min_leaf=max(model.min_leaf, self._min_cell),
            validation_share=self._plan.validation.share if self._plan.validation else None,
            merges_rare=self._merging is not None,
        )
        level = self._newest(TreeLevel)
        return [level(boosting, depth) for depth in range(own.problem.forest.depth)]

    def _descent(self, own: Plan, candidate: Candidate) -> list[Trainer]:
        assert own.training is not None
        method = method_of(own, own.training)
        method.is_first_format = not self._has_whole_models
        training = Training(
            method=method,
            candidate=candidate,
            seed=own.seed,
            sampling_rate=own.privacy.sampling_rate if own.privacy else 1.0,
            summed=self._summing.summed,
            has_whole_models=self._has_whole_models,
        )
        phases: list[Trainer] = []
        if preparation := training.method.preparation:
            phases.append(self._newest(Preparation)(training, preparation))
        rounds = SecondOrderRounds if own.takes_newton_steps else Rounds
        return [*phases, self._newest(rounds)(training)]

    def _delivery(self, find: Callable[[Artifacts], tuple[int, Model]]) -> Delivery:
        plan = self._plan
        return Delivery(plan.rows_problem, self._problems, plan.tables, plan.given_rule, find)

    def _delivering(self, find: Callable[[Artifacts], tuple[int, Model]]) -> list[Stretch]:
        plan = self._plan
        delivery = self._delivery(find)
        budget_share = plan.privacy.evaluation_share if plan.privacy else None
        before: list[Stretch] = []
        if plan.fits_a_rule:
            wishes = Wishes(
                plan.calibration, plan.decision, plan.given_rule, plan.tables, self._min_cell
            )
            fitting = self._newest(RuleFitting)(delivery, wishes, private=self._private)
            before.append(Stretch(fitting))
        subject: Subject = ScoreSubject(plan.problem)
        if not plan.score:
            subject = (
                DeliveredSubject(delivery) if self._has_whole_models else ModelSubject(delivery)
            )
        elif plan.score.threshold is None:
            search = self._newest(MedianSearch)(plan.problem, self._min_cell, budget_share)
            before.append(Stretch(search, search.sums))
            subject = AboveMedianSubject(search)
        settings = plan.evaluation
        tail = settings.tail or plan.method.tail
        reporting = Reporting(
            plan.tables,
            settings.min_cell,
            tail,
            has_thresholds=bool(plan.decision or plan.given_rule.thresholds)
            or isinstance(subject, AboveMedianSubject),
            is_calibrated=bool(plan.calibration or plan.given_rule.curves),
            decided_by=plan.decision.attribute if plan.decision else plan.given_rule.decided_by,
            coverage=Coverage(plan.score, plan.data.has_label, plan.counts_unlabelled, plan.trains),
            favours_below=plan.favours_below,
            min_group_share=settings.min_group_share or 0.0,
        )
        if not plan.problem.predicts_classes:
            score = plan.score
            predictions = (
                GivenPredictions(score.low, score.high) if score else ModelPredictions(delivery)
            )
            of_an_outcome = self._newest(EvaluatingOutcome)(
                plan.rows_problem,
                subject,
                predictions,
                reporting,
                follows_training=plan.trains,
                budget_share=budget_share,
            )
            return [Stretch(of_an_outcome)]
        evaluating = self._newest(Evaluating)(
            plan.rows_problem,
            subject,
            reporting,
            follows_training=plan.trains,
            budget_share=budget_share,
        )
        return [*before, Stretch(evaluating)]
