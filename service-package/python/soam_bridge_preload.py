"""Runs a --preload: a module to import, or module:function(arguments) as Scaler's workers take it."""

import importlib
import traceback
from typing import Any, Dict, Iterable, List, Optional, Tuple

_FORM = "Write module:function or module:function(arguments), with literal arguments such as 'text' and 2."


def run_preloads(preloads: Iterable[str]) -> Optional[str]:
    """Stops at the first that fails, and returns what went wrong."""
    for preload in preloads:
        module, has_call, call = preload.partition(":")
        advice = _FORM
        try:
            name, arguments, keywords = _parse(call) if has_call else ("", [], {})
            advice = "Ship it with --requirements or --include, or mend the host."
            imported = importlib.import_module(module)
            if has_call:
                advice = "Mend the function, its arguments or the host."
                getattr(imported, name)(*arguments, **keywords)
        except BaseException as error:
            traceback.print_exc()
            said = f"{type(error).__name__}: {error}"[:1500]
            return f"Cannot preload {preload} ({said}). {advice}"
    return None


def _parse(call: str) -> Tuple[str, List[Any], Dict[str, Any]]:
    # Here, since it would slow the start of every interpreter.
    import ast

    expression = ast.parse(call.strip(), "the call", "eval").body
    if isinstance(expression, ast.Name):
        return expression.id, [], {}
    if not isinstance(expression, ast.Call) or not isinstance(expression.func, ast.Name):
        raise ValueError("the function must be a plain name")
    try:
        keywords: Dict[Any, Any] = {each.arg: ast.literal_eval(each.value) for each in expression.keywords}
        return expression.func.id, [ast.literal_eval(each) for each in expression.args], keywords
    except ValueError:
        raise ValueError("an argument is not a literal") from None
