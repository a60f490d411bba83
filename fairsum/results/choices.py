"""What a run chose and what it built on: its model, its rule, and an earlier run.

Each is given in sentences, for the terminal and the report, and as a part of the JSON summary.
"""

from typing import Any

from fairsum.results.history import CandidateHistory, History
from fairsum_fairness.decisions.rule import Rule
from fairsum_fairness.evaluation.figures import UNKNOWN, Figures
from fairsum_fairness.evaluation.score_figures import FiguresWithScores, ScoreFigures
from fairsum_federation.audit.log import AuditLog
from fairsum_federation.consent.cards import fingerprint
from fairsum_federation.plan.plan import Plan

_GAPS = {"equal_opportunity": "true positive rates", "demographic_parity": "selection rates"}


def scores_of(figures: Figures) -> ScoreFigures | None:
    """An evaluation's figures on the scores. The first version of the evaluation has none."""
    return figures.scores if isinstance(figures, FiguresWithScores) else None


def candidate_name(plan: Plan, number: int) -> str:
    """A candidate's model and method, with each other key in which the candidates differ."""
    keys = [
        {
            f"{table}.{key}": value
            for table, own in each.model_dump(mode="json", include={"model", "method"}).items()
            for key, value in own.items()
        }
        for each in plan.candidates
    ]
    own = keys[number]
    named = ("model.kind", "method.name")
    alike = [each for each in keys if all(each[key] == own[key] for key in named)]
    differing = [key for key in own if any(each.get(key) != own[key] for each in alike)]
    settings = (f"{key.partition('.')[2]} {own[key]}" for key in differing)
    return ", ".join([*(own[key] for key in named), *settings])


def _outcome(each: CandidateHistory) -> str:
    if each.best is None:
        return "it was never validated"
    ending = "stopped early" if each.stopped_early else "ended"
    return (
        f"best objective {each.best.objective:.4f} at round {each.best_round}; {ending} after "
        f"{each.rounds} of {each.plan.rounds} rounds"
    )


def training_in_words(plan: Plan, log: AuditLog, history: History) -> list[str]:
    """Sentences on the run that training started from, and on the model that was kept."""
    lines = []
    if start := plan.start:
        origin = fingerprint(bytes.fromhex(start.proposal))
        lines.append(f"Training started from the model of the run of proposal {origin}.")
    if log.trail.kept is None:
        return lines
    kept = history.delivered
    assert kept.best is not None
    several = len(plan.candidates) > 1
    whose = f" of candidate {kept.number + 1}" if several else ""
    lines.append(
        f"The model of round {kept.best_round}{whose} was kept. It had the lowest "
        f"{plan.method.name} objective on the validation records, {kept.best.objective:.4f}"
        f"{', with noise' if plan.privacy else ''}. The test records played no part in that choice."
    )
    if several:
        lines += [
            f"Candidate {each.number + 1} ({candidate_name(plan, each.number)}): {_outcome(each)}."
            for each in history.candidates
        ]
    elif kept.stopped_early:
        why = "its steps had settled" if kept.has_settled else "that objective no longer fell"
        lines.append(
            f"Training stopped early, after {kept.rounds} of {plan.rounds} rounds, because {why}."
        )
    return lines


def _values(plan: Plan, attribute: str) -> list[str]:
    return [*plan.axes[attribute].values, UNKNOWN]


def _calibration_in_words(plan: Plan, rule: Rule) -> str:
    by = f" for each value of {rule.calibrated_by}" if rule.calibrated_by else ""
    if plan.calibration is None:
        return f"The scores are calibrated{by}, as in the run that trained the model."
    how = "Platt scaling" if plan.calibration.kind == "platt" else "isotonic regression"
    return f"The scores are calibrated by {how}{by}, fitted on the validation records."


def _thresholds_in_words(plan: Plan, rule: Rule) -> str:
    reach = f"A record is selected if its {'calibrated ' if rule.curves else ''}score reaches"
    if rule.decided_by:
        pairs = zip(_values(plan, rule.decided_by), rule.thresholds, strict=True)
        listed = "; ".join(f"{value} {threshold:.3g}" for value, threshold in pairs)
        text = f"{reach} the threshold for its {rule.decided_by}: {listed}."
    else:
        text = f"{reach} {rule.thresholds[0]:.3g}."
    decision = plan.decision
    if decision is None:
        return f"{text} That is the rule of the run that trained the model."
    if decision.share:
        return f"{text} That aims at the top {100 * decision.share:g}% of the validation records."
    if decision.rule in _GAPS:
        return (
            f"{text} These aim at {decision.rule.replace('_', ' ')}: {_GAPS[decision.rule]} within "
            f"{decision.tolerance:g} of each other on the validation records."
        )
    return text


def rule_in_words(plan: Plan, log: AuditLog) -> list[str]:
    """Sentences on the calibration and the thresholds, and on which figures they affect."""
    rule = log.trail.rule
    lines = []
    if rule.curves:
        lines.append(_calibration_in_words(plan, rule))
        scores = scores_of(log.last_evaluation.figures) if log.last_evaluation else None
        if scores and scores.mean_uncalibrated_score is not None:
            lines.append(
                f"The mean score is about {scores.mean_uncalibrated_score:.1%} before calibration "
                f"and {scores.mean_score:.1%} after it, where {scores.outcome_rate:.1%} of the "
                "test records have the outcome."
            )
    if rule.thresholds:
        lines.append(_thresholds_in_words(plan, rule))
    elif rule.curves:
        lines.append(
            "The plan has no [decision], so the calibration changes no prediction: a record is "
            "selected if its uncalibrated score is above 0.5."
        )
    if lines:
        lines.append(
            "The figures are those of the rule that would be deployed. Only the risk and the tail "
            "are measured on the uncalibrated score, with no threshold."
        )
    return lines


def rule_cautions(rule: Rule) -> list[str]:
    """Sentences on what anyone who deploys the rule must know."""
    lines = []
    if rule.decided_by or (rule.calibrated_by and rule.thresholds):
        lines.append(
            f"This rule uses a person's {' and '.join(rule.attributes)} when it decides, so two "
            "people who differ in nothing else can get different decisions. Some laws forbid that."
        )
    elif rule.calibrated_by:
        lines.append(
            f"The calibration uses a person's {rule.calibrated_by}, and so does any decision that "
            "rests on these probabilities. Some laws forbid that."
        )
    if rule.too_small:
        lines.append(
            "These groups had too few validation records for a calibration or a threshold of their "
            f"own, and got the common one: {'; '.join(rule.too_small)}."
        )
    return lines


def _candidate_summary(each: CandidateHistory) -> dict[str, Any]:
    return {
        "model": each.plan.model.kind if each.plan.model else None,
        "method": each.plan.method.name,
        "rounds": each.rounds,
        "most_rounds": each.plan.rounds,
        "stopped_early": each.stopped_early,
        "best_round": each.best_round,
        "best_objective": each.best.objective if each.best else None,
    }


def _rule_summary(plan: Plan, rule: Rule) -> dict[str, Any] | None:
    if rule == Rule():
        return None
    groups: list[dict[str, str]] = [{}]
    if rule.decided_by:
        groups = [{rule.decided_by: value} for value in _values(plan, rule.decided_by)]
    return {
        "calibration": plan.calibration.kind if plan.calibration else None,
        "decision": plan.decision.rule if plan.decision else None,
        **rule.model_dump(),
        "threshold_groups": groups if rule.thresholds else [],
        "uses_attributes": rule.attributes,
    }


def choices_summary(plan: Plan, log: AuditLog, history: History) -> dict[str, Any]:
    """The keys `model`, `start`, `kept`, `candidates` and `rule` of the JSON summary."""
    kept = None
    if log.trail.kept and (best := history.delivered.best):
        own_round = history.delivered.best_round
        kept = {"candidate": best.candidate, "round": own_round, "objective": best.objective}
    validated = history.candidates if plan.validation and plan.trains else []
    model = log.delivered.model
    return {
        "model": model.kind if model else None,
        "start": plan.start and plan.start.model_dump(include={"proposal", "log", "model"}),
        "kept": kept,
        "candidates": [_candidate_summary(each) for each in validated],
        "rule": _rule_summary(plan, log.trail.rule),
    }
