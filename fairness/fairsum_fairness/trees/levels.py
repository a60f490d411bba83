"""The phases that grow a round's trees: one sum of histograms for each level.

The first level sums the root. Each later one sums only the smaller child of every node above, and
the coordinator gets the sibling's histograms by subtracting them from the parent's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fairsum_fairness import groups
from fairsum_fairness.computation import Population, Query
from fairsum_fairness.evaluation.small_cells import is_small
from fairsum_fairness.fields import SHARE, Argument, Array, Arrays, Bounds, Field, Kind
from fairsum_fairness.inference.helper import helper_arguments, with_inferred_groups
from fairsum_fairness.methods.base import RoundFigures
from fairsum_fairness.phases.base import Artifacts, Progress, Publishes, Sums
from fairsum_fairness.phases.column_counts import MERGED
from fairsum_fairness.phases.trainer import Candidate, Trainer, round_report, ungrouped_share
from fairsum_fairness.problem import Model
from fairsum_fairness.record_weights import RecordWeights, weight_arguments
from fairsum_fairness.site_data import SiteData
from fairsum_fairness.trees.forest import EDGES, GAINS, GOES_LEFT, SHIFTS, SPLIT_FEATURES
from fairsum_fairness.trees.histograms import Totals
from fairsum_fairness.trees.merged_bins import MergedBins
from fairsum_fairness.trees.methods import Weighting
from fairsum_fairness.trees.scorer import TreeScorer
from fairsum_fairness.trees.splits import Splits, best_splits, newton_step

_TOTALS = ("gradient", "curvature", "count")
_YOUNG = 4.0  # a forest is young until its trees' learning rates add up to this
_LARGEST_STEP = 5.0  # in a logit. A leaf with almost no curvature would otherwise take any step


@dataclass(frozen=True)
class Boosting:
    """What the levels share. With a `validation_share`, the method follows validation risks."""

    weighting: Weighting[Any]
    candidate: Candidate
    l2: float
    min_leaf: int
    validation_share: float | None
    merges_rare: bool = False


class TreeLevel(Trainer):
    """Finds the splits of the nodes at one `level`, where the root is at 0."""

    kind = "tree-level"
    shows_logged_model = True
    fixes = (EDGES,)

    def __init__(self, boosting: Boosting, level: int) -> None:
        super().__init__(boosting.weighting.problem, boosting.candidate)
        self._boosting = boosting
        self._weighting = boosting.weighting
        self._shape = self.problem.forest
        self._level = level
        self._above = (1 << level) - 1  # the nodes of a tree that have their splits
        self._summed = max((1 << level) // 2, 1)
        self._is_last = level == self._shape.depth - 1
        self.name = self.candidate.named("round" if self._is_last else f"level {level + 1}")
        self.publishes = Publishes.ROUND if self._is_last else Publishes.NOTHING

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        shape = self._shape
        given = (
            *Model.all_arguments(self.problem),
            *self._weighting.arguments,
            *weight_arguments(self.problem),
            *([MergedBins.argument(shape)] if self._boosting.merges_rare else []),
            *helper_arguments(self.problem),
        )
        if not self._level:
            return given
        nodes = (shape.trees, self._above)
        return (
            *given,
            Argument("new_features", nodes, "<i4", bounds=Bounds(0, len(shape.bins) - 1)),
            Argument("new_goes_left", (*nodes, shape.bit_bytes), "|u1", bounds=Bounds(0, 255)),
            Argument("smaller_child", (shape.trees, self._summed), "|u1", bounds=SHARE),
        )

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        size = (self._shape.trees, self._summed, sum(self._shape.bins))
        where = "in each bin of each feature"
        if self._level:
            where += f", at {self._summed} of the tree's nodes"
        histograms = (
            Field("count", size, Kind.COUNT, None, f"the number of training records {where}"),
            Field("gradient", size, Kind.STATISTIC, None, "the total of their gradients"),
            Field("curvature", size, Kind.STATISTIC, None, "the total of their curvatures"),
        )
        if self._level:
            return histograms
        return *histograms, *groups.risk_fields(self.problem), *self._for_the_round

    @property
    def _for_the_round(self) -> tuple[Field, ...]:
        """The fields of the first level that the last level uses."""
        meaning = "the totals of their gradients and curvatures in each interval of time"
        by_shift = Field("by_shift", (2, self._shape.shifts), Kind.STATISTIC, None, meaning)
        return (*self._weighting.fields, by_shift) if self._shape.shifts else self._weighting.fields

    @cached_property
    def _beside_the_trees(self) -> list[str]:
        """The query's arrays on which a record's derivatives depend, apart from the trees."""
        problem = self.problem
        others = (*self._weighting.arguments, *weight_arguments(problem))
        names = [each.name for each in (*others, *Model.extra_arguments(problem))]
        return [*names, SHIFTS] if self._shape.shifts else names

    def when(self, sums: int) -> str:
        return self.candidate.heading(f"For level {self._level + 1} of each of {sums} trees")

    def objection(self, query: Query) -> str | None:
        rounds = self.candidate.earlier_rounds + query.round - 1
        model = query.model
        if not model.fits(self.problem) or self._shape.rounds_in(model.parameters) != rounds:
            return f"it sent something else than a forest of {rounds} rounds"
        if self._level and (merged := self._merged(query.arrays)):
            splits = (query.arrays[name] for name in ("new_features", "new_goes_left"))
            if merged.are_parted_by(*splits):
                return "it sent a split that parts categories which are merged"
        return self._weighting.objection(query)

    def _merged(self, arrays: Arrays) -> MergedBins | None:
        return MergedBins(self._shape, arrays[MERGED]) if self._boosting.merges_rare else None

    def site_step(self, data: SiteData, query: Query) -> Arrays:
        data = with_inferred_groups(data, query).viewed(self.problem)
        train = data.train
        scorer = data.tree_scorer
        merged = self._merged(query.arrays)
        scorer.place_missing(merged.rarely_missing if merged else [])
        key = (query.round, *(query.arrays[name].tobytes() for name in self._beside_the_trees))
        losses, derivatives, *by_shift = scorer.remembered(
            query.model, key, lambda: self._derivatives(data, query)
        )
        size = self.fields[0].shape
        sums = {n: np.empty(size, np.int64 if n == "count" else np.float64) for n in _TOTALS}
        for tree, of_the_tree in enumerate(derivatives):
            totals = self._totals(scorer, query, tree, of_the_tree)
            for name, each in zip(_TOTALS, totals, strict=True):
                sums[name][tree] = each
        if merged:
            for name in _TOTALS:
                merged.fold(sums[name])
        if self._level:
            return sums
        own = RecordWeights.of(train, query)
        sums |= groups.risk_sums(self.problem, train.groups, losses * own.in_group)
        if by_shift:
            sums["by_shift"] = np.stack(by_shift)
        return {**sums, **self._weighting.statistics(query, losses, own)}

    def _derivatives(self, data: SiteData, query: Query) -> tuple[Array, ...]:
        """Each record's loss, and for each tree its weighted gradient + i * curvature.

        If the outcome has shifts, the totals of the gradients and curvatures for each shift follow.
        """
        train = data.train
        losses, gradients, curvatures = data.tree_scorer.derivatives(query.model, train.labels)
        own = RecordWeights.of(train, query)
        weights = self._weighting.record_weights(query, train.groups, losses, own)
        paired = np.empty(gradients.shape, np.complex128)
        np.multiply(gradients, weights, out=paired.real)
        np.multiply(curvatures, weights, out=paired.imag)
        if not self._shape.shifts:
            return losses, paired
        by_record = paired.sum(axis=0, keepdims=True)
        return losses, by_record, paired.real.sum(axis=1), paired.imag.sum(axis=1)

    def _totals(self, scorer: TreeScorer, query: Query, tree: int, derivatives: Array) -> Totals:
        """One tree's histograms at the nodes that are summed.

        The query says which child is smaller, by the counts of all sites and not by this site's.
        """
        if not self._level:
            return scorer.histograms.of_root(derivatives)
        splits = (query.arrays[name][tree] for name in ("new_features", "new_goes_left"))
        places = scorer.places(tree, *splits)
        is_summed = (query.arrays["smaller_child"][tree, :, None] == np.arange(2)).reshape(-1)
        rows = np.flatnonzero(is_summed.take(places))
        return scorer.histograms.of_nodes(derivatives, rows, places.take(rows) >> 1, self._summed)

    def begin(self, artifacts: Artifacts) -> Artifacts:
        if self.candidate.has_begun(artifacts):
            return {}
        model = Model.within(artifacts if self.candidate.continues else {}, self.problem)
        arrays = model.in_query(self.problem)
        forest = {name: arrays[name] for name in self._shape.of_a_round}
        state = self._weighting.start(Population.among(artifacts))
        luck = {"validation_luck": np.zeros(self.problem.groups), **self._not_validated}
        return {**self.candidate.begun(), **forest, **state, **luck}

    @property
    def _not_validated(self) -> Artifacts:
        return {"validation_risks": np.full(self.problem.groups, np.nan)}

    def query(self, artifacts: Artifacts) -> Arrays:
        return {**artifacts, **self.model(artifacts).in_query(self.problem)}

    def last_good_model(self, artifacts: Artifacts) -> Model | None:
        model = self.model(artifacts)
        return model if model.parameters.size else None

    def after_validation(self, artifacts: Artifacts, risks: Array) -> Artifacts:
        """Training risks understate the groups that the trees have memorised, so prefer these."""
        corrected = risks - artifacts["validation_luck"]
        known = np.where(np.isnan(risks), artifacts["training_risks"], corrected)
        return {**self._weighting.after_risks(artifacts, known), "validation_risks": risks}

    def _validation_luck(self, artifacts: Artifacts, training_risks: Array, number: int) -> Array:
        """How much harder each group's validation records happen to be than all its records.

        Young trees have memorised little, so their risks on the two kinds of row differ by chance
        alone. Those records stay hard, and the method would otherwise chase that chance to the end.
        """
        share = self._boosting.validation_share
        steps = (number - 1) * self._weighting.settings.learning_rate
        if share is None or steps > _YOUNG or self.candidate.continues:
            return artifacts["validation_luck"]
        luck = (1 - share) * (artifacts["validation_risks"] - training_risks)
        return np.where(np.isnan(luck), artifacts["validation_luck"], luck)

    def absorb(self, artifacts: Artifacts, sums: Sums) -> Progress:
        shape = self._shape
        histograms = self._histograms(artifacts, sums)
        flat = histograms.reshape(len(_TOTALS), -1, histograms.shape[-1])
        splits = best_splits(flat, shape, self._boosting.l2, self._boosting.min_leaf)
        if merged := self._merged(artifacts):
            splits = replace(splits, goes_left=merged.tied(splits.features, splits.goes_left))
        grown = {
            "new_features": splits.features.reshape(shape.trees, -1),
            "new_goes_left": splits.goes_left.reshape(shape.trees, -1, shape.bit_bytes),
            "new_gains": np.bincount(splits.features, splits.gains, len(shape.bins))[None],
        }
        if self._level:
            made = {n: np.concatenate([artifacts[n], new], axis=1) for n, new in grown.items()}
        else:
            risks = groups.risks(sums.arrays)
            luck = self._validation_luck(artifacts, risks, sums.number)
            made = {
                **grown,
                **self._not_validated,
                "training_risks": risks,
                "validation_luck": luck,
            }
            made |= {f"summed_{f.name}": sums.arrays[f.name] for f in self._for_the_round}
        if self._is_last:
            return self._finish_round({**artifacts, **made}, splits, sums)
        smaller = (splits.right[2] <= splits.left[2]).astype(np.uint8).reshape(shape.trees, -1)
        return Progress(made | {"histograms": histograms, "smaller_child": smaller})

    def _histograms(self, artifacts: Artifacts, sums: Sums) -> Array:
        """The totals of every node of this level, by tree, node and bin."""
        summed = np.stack([sums.arrays[name] for name in _TOTALS], dtype=np.float64)
        if not self._level:
            return summed
        siblings = artifacts["histograms"] - summed
        is_right = artifacts["smaller_child"][..., None] > 0
        children = [np.where(is_right, siblings, summed), np.where(is_right, summed, siblings)]
        return np.stack(children, axis=3).reshape(*summed.shape[:2], -1, summed.shape[-1])

    def _finish_round(self, artifacts: Artifacts, splits: Splits, sums: Sums) -> Progress:
        added = {
            "parameters": self._leaves(splits, is_first=not artifacts["parameters"].size),
            SPLIT_FEATURES: artifacts["new_features"],
            GOES_LEFT: artifacts["new_goes_left"],
            GAINS: artifacts["new_gains"].reshape(self._shape.depth, -1).sum(axis=0),
        }
        if self._shape.shifts:
            added[SHIFTS] = self._shift_steps(artifacts["summed_by_shift"])
        made = {
            name: np.append(artifacts[name], new.astype(artifacts[name].dtype))
            for name, new in added.items()
        }
        weighting = self._weighting
        risks = artifacts["training_risks"]
        summed = {field.name: artifacts[f"summed_{field.name}"] for field in weighting.fields}
        made |= weighting.after_round(artifacts, summed, sums.number)
        if self._boosting.validation_share is None:
            made |= weighting.after_risks(artifacts, risks)
        has_weights = any(each.name == "weights" for each in weighting.arguments)
        figures = RoundFigures(risks, artifacts["weights"] if has_weights else None)
        small = is_small(artifacts["group_counts"], self.candidate.min_cell)
        report = round_report(self.model({**artifacts, **made}), figures, small)
        report = replace(report, ungrouped=ungrouped_share(artifacts, sums))
        return Progress(made | {"histograms": np.zeros(0)}, report)

    def _shift_steps(self, totals: Array) -> Array:
        """A Newton step for each shift, less the step that all share, which the tree takes."""
        l2 = self._boosting.l2
        shared = newton_step(totals.sum(axis=1), l2)
        steps = newton_step(np.stack([totals[0] + shared * totals[1], totals[1]]), l2)
        limited: Array = steps.clip(-1, 1)
        return limited

    def _leaves(self, splits: Splits, *, is_first: bool) -> Array:
        totals = np.stack([splits.left, splits.right], axis=-1)
        totals = totals.reshape(len(_TOTALS), self._shape.trees, -1)
        rate = self._weighting.settings.learning_rate
        l2 = self._boosting.l2
        steps = newton_step(totals, l2)
        # A Newton step for each of many classes at once overshoots (Friedman 2001, Algorithm 6).
        damping = 1 if self._shape.trees == 1 else 1 - 1 / self._shape.trees
        if is_first:  # the step that all records share sets the classes' shares, and is not shrunk
            steps += (1 / rate - 1) * newton_step(totals.sum(axis=-1, keepdims=True), l2)
        leaves: Array = (damping * rate * steps).clip(-_LARGEST_STEP, _LARGEST_STEP)
        return leaves
