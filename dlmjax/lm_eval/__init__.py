"""dlmjax as a model of EleutherAI's lm-eval, which is an extra. See docs/lm-eval.md."""

from importlib.util import find_spec

from dlmjax.errors import require

require(find_spec("lm_eval"), "lm-eval is not installed; in the checkout, pip install '.[lm-eval]'")

from dlmjax.lm_eval.model import DlmjaxLM as DlmjaxLM  # noqa: E402
