"""Which keys a `[method]` table has. That depends on the method, the model and `[privacy]`."""

from typing import Any

from fairsum_fairness.description.settings import DescribeSettings
from fairsum_fairness.methods import METHODS
from fairsum_fairness.methods.base import MethodSettings
from fairsum_fairness.methods.evaluate import EvaluateSettings
from fairsum_fairness.models.additive import method_defaults
from fairsum_fairness.plugins.method import PluginSettings
from fairsum_fairness.private.methods import PRIVATE_METHODS, refusal
from fairsum_fairness.regression.settings import GlmSettings
from fairsum_fairness.second_order.settings import NEEDS_A_LINEAR_MODEL, NewtonSettings
from fairsum_fairness.settings import suggestion
from fairsum_fairness.trees.methods import TREE_METHODS

METHOD_NAMES = [*METHODS, "glm", "evaluate", "describe"]

AnyMethod = MethodSettings | EvaluateSettings | DescribeSettings

USE_ADDITIVE = 'Use model.kind = "additive"'

_MINIMAX_RECIPES = ("adam", "printed", "newton")


def settings_type(table: dict[str, Any], kind: object, *, private: bool) -> type[AnyMethod]:
    """The class of a `[method]` table for that kind of model. Raises `ValueError` if none fits."""
    name = table.get("name")
    if not isinstance(name, str):
        raise ValueError(f"give the key name. {suggestion('', METHOD_NAMES)}")
    if name not in METHOD_NAMES and "plugin" not in table:
        raise ValueError(
            f"there is no method of the name {name!r}. {suggestion(name, METHOD_NAMES)} "
            "A plug-in must be installed first."
        )
    if name == "evaluate":
        return EvaluateSettings
    if name == "describe":
        return DescribeSettings
    if name == "glm":
        if private:
            raise ValueError(
                "glm cannot run with [privacy]: its standard errors would not allow for the noise "
                "and the clipping, so they would be wrong. Use fedavg, or remove [privacy]"
            )
        return GlmSettings
    if kind == "trees":
        return _for_trees(name, private=private)
    if name == "fedminmax" and table.get("recipe") == "newton":
        if private:
            raise ValueError(
                'recipe = "newton" cannot run with [privacy]: the noise would drown its second '
                "derivatives. Remove the recipe, or remove [privacy]"
            )
        return NewtonSettings
    if private and name not in PRIVATE_METHODS:
        raise ValueError(refusal(name))
    if name not in METHOD_NAMES:
        return PluginSettings
    return (PRIVATE_METHODS if private else METHODS)[name].settings_type


def settings_of(table: dict[str, Any], kind: object, *, private: bool) -> AnyMethod:
    """A `[method]` table, validated."""
    found = settings_type(table, kind, private=private)
    if found is NewtonSettings:
        return found.model_validate(table)
    if not issubclass(found, PluginSettings):
        _check_recipe(table, kind)
    defaults = method_defaults(table, private=private) if kind == "additive" else {}
    return found.model_validate(defaults | table)


def _check_recipe(table: dict[str, Any], kind: object) -> None:
    """Explain a Newton recipe that is out of place, and offer it for a misspelt one."""
    recipe = table.get("recipe", "adam")
    if table["name"] != "fedminmax":
        if recipe == "newton":
            raise ValueError('recipe = "newton" goes only with fedminmax. Remove the recipe')
    elif recipe == "newton":
        raise ValueError(NEEDS_A_LINEAR_MODEL)
    elif recipe not in _MINIMAX_RECIPES and kind != "trees":
        advice = suggestion(str(recipe), _MINIMAX_RECIPES)
        raise ValueError(f"there is no recipe {recipe!r}. {advice}")


def automatic_kind(table: object, *, private: bool, dropouts: bool) -> str:
    """What `model.kind = "auto"` means: linear for glm, else trees if they can be, or additive."""
    if isinstance(table, dict) and table.get("name") == "glm":
        return "linear"
    if private or dropouts or not isinstance(table, dict):
        return "additive"
    method = TREE_METHODS.get(str(table.get("name")))
    takes_the_keys = method and table.keys() <= method.settings_type.model_fields.keys()
    return "trees" if takes_the_keys else "additive"


def _for_trees(name: str, *, private: bool) -> type[MethodSettings]:
    if private:
        raise ValueError(
            "trees cannot run with [privacy]: their many histograms would drown in noise. "
            + USE_ADDITIVE
        )
    if name not in TREE_METHODS:
        raise ValueError(
            f"{name} cannot train trees. {USE_ADDITIVE}, or one of: {', '.join(TREE_METHODS)}"
        )
    return TREE_METHODS[name].settings_type
