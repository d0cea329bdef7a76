"""Choose a model's optimiser, and check that it trains every parameter that gets a gradient."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ripple_env.core.errors import RippleTypeError, RippleValueError

from .optimiser import FlatSoap, Soap
from .settings import Settings

_LARGEST_SIDE = 1024  # of a matrix in a user's network, for SOAP


def choose_optimizer(
    settings: Settings, optimizer_class: Any, keywords: Mapping[str, Any] | None
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return the optimiser's class, the user's keywords, and those with our defaults added.

    `optimizer_class` and `keywords` are what the constructor was given. They override `settings`.
    """
    if optimizer_class is None:
        optimizer_class = settings.optimizer_class or Soap
        keywords = settings.optimizer_kwargs if keywords is None else keywords
    if not (
        isinstance(optimizer_class, type) and issubclass(optimizer_class, torch.optim.Optimizer)
    ):
        raise RippleTypeError(
            f"optimizer_class must be a class of torch optimiser, not {optimizer_class!r}"
        )
    given = dict(keywords or {})
    if "lr" in given:
        raise RippleValueError(
            "optimizer_kwargs cannot have lr, which follows a schedule: give learning_rate"
        )
    if optimizer_class not in (Soap, FlatSoap):
        if optimizer_class.__module__.startswith("torch.optim"):
            _try_optimizer(optimizer_class, given)
        return optimizer_class, given, dict(given)
    defaults = {"largest_side": _LARGEST_SIDE} if settings.given["network"].is_user_network else {}
    return FlatSoap, given, defaults | given


def _try_optimizer(optimizer_class: Any, keywords: Mapping[str, Any]) -> None:
    """Take a trial step, to refuse an optimiser that needs only matrices or sparse gradients."""
    parameters = [torch.ones(2, 2, requires_grad=True), torch.ones(2, requires_grad=True)]

    def closure() -> Tensor:
        loss = parameters[0].square().sum() + parameters[1].square().sum()
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    try:
        # These two keywords depend on the real parameters' device, so the trial leaves them out.
        trial = {name: keywords[name] for name in keywords.keys() - {"capturable", "fused"}}
        optimizer_class(parameters, lr=0.1, **trial).step(closure)
    except (ValueError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise RippleValueError(
            f"Cannot train with {optimizer_class.__name__}: {cause}. Use an optimiser, and "
            "optimizer_kwargs, that can take dense gradients for both matrices and biases."
        ) from None


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """Return all of an optimiser's parameters."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def attribute_parameters(model: Any) -> Iterator[tuple[str, str, Tensor]]:
    """Yield (attribute, full name, parameter) for the modules and tensors that a model holds."""
    for attribute, value in vars(model).items():
        if isinstance(value, nn.Module):
            for name, parameter in value.named_parameters(attribute):
                yield attribute, name, parameter
        elif isinstance(value, Tensor) and value.requires_grad and value.is_leaf:
            yield attribute, attribute, value


def check_all_are_optimised(model: Any, with_gradients: Iterable[Tensor]) -> None:
    """Refuse if any of these tensors is in none of the model's optimisers, and so cannot train."""
    optimizers = [
        value for value in vars(model).values() if isinstance(value, torch.optim.Optimizer)
    ]
    optimised = {
        id(parameter)
        for optimizer in (model.policy.optimizer, *optimizers)
        for parameter in parameters_of(optimizer)
    }
    for tensor in with_gradients:
        if id(tensor) in optimised:
            continue
        names = [f"self.{name}" for _, name, own in attribute_parameters(model) if own is tensor]
        if names or isinstance(tensor, nn.Parameter):  # and not, say, an input with a gradient
            name = names[0] if names else f"a parameter of shape {tuple(tensor.shape)}"
            raise RippleValueError(
                f"Cannot train: {name} gets a gradient, but is in no optimiser. To train it, "
                "return its module from extra_modules(). To keep it fixed, call "
                "requires_grad_(False) on it, or run it under torch.no_grad()."
            )


def leaves_of(loss: Tensor) -> Iterator[Tensor]:
    """Yield the tensors that `loss.backward()` would give a gradient."""
    stack, visited = [loss.grad_fn], set[Any]()
    while stack:
        node: Any = stack.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        if hasattr(node, "variable"):
            yield node.variable
        stack.extend(parent for parent, _ in node.next_functions)
