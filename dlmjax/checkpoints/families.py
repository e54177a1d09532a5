"""What each model family calls its tensors and config keys, and which settings we implement."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Family:
    model_type: str
    architecture: str
    config_keys: Mapping[str, str]
    """The family's key for each field of `ModelConfig`."""
    implemented: Mapping[str, tuple[object, ...]]
    """The values that we implement, for each key that changes the maths. None stands for absent."""
    tensors: Mapping[str, tuple[str, ...]]
    """The family's tensors for each of our modules; several are fused row-wise, in this order."""
    traits: Mapping[str, bool] = field(default_factory=dict)
    """Fields of `ModelConfig` that no config key states."""
    turn_end: str | None = None
    """A token that ends a chat turn although the config does not list it as an end token."""


_OFF = (None, False)

LLAMA = Family(
    model_type="llama",
    architecture="LlamaForCausalLM",
    config_keys={
        "vocab_size": "vocab_size",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "kv_heads": "num_key_value_heads",
        "head_width": "head_dim",
        "mlp_width": "intermediate_size",
        "context": "max_position_embeddings",
        "rope_theta": "rope_theta",
        "norm_eps": "rms_norm_eps",
        "tied_head": "tie_word_embeddings",
    },
    implemented={
        "hidden_act": (None, "silu"),
        "attention_bias": _OFF,
        "mlp_bias": _OFF,
        "rope_interleaved": _OFF,
        "use_mrope": _OFF,
        "use_sliding_window": _OFF,
        "partial_rotary_factor": (None, 1),
        "quantization_config": (None,),
    },
    tensors={
        "embedding": ("model.embed_tokens",),
        "layers.{}.attention_norm": ("model.layers.{}.input_layernorm",),
        "layers.{}.qkv": tuple(f"model.layers.{{}}.self_attn.{part}_proj" for part in "qkv"),
        "layers.{}.attention_out": ("model.layers.{}.self_attn.o_proj",),
        "layers.{}.mlp_norm": ("model.layers.{}.post_attention_layernorm",),
        "layers.{}.gate_up": ("model.layers.{}.mlp.gate_proj", "model.layers.{}.mlp.up_proj"),
        "layers.{}.down": ("model.layers.{}.mlp.down_proj",),
        "norm": ("model.norm",),
        "head": ("lm_head",),
    },
)

QWEN2 = replace(
    LLAMA, model_type="qwen2", architecture="Qwen2ForCausalLM", traits={"qkv_bias": True}
)

DREAM = replace(
    QWEN2,
    model_type="Dream",
    architecture="DreamModel",
    config_keys={**QWEN2.config_keys, "mask_id": "mask_token_id"},
    traits={"qkv_bias": True, "shifted": True},
    turn_end="<|im_end|>",
)

QWEN2_PRM = replace(
    QWEN2,
    architecture="Qwen2ForProcessRewardModel",
    tensors={**QWEN2.tensors, "head.hidden": ("score.0",), "head.classes": ("score.2",)},
    traits={"qkv_bias": True, "scores_steps": True},
)

_BLOCK = "model.transformer.blocks.{}."

LLADA = Family(
    model_type="llada",
    architecture="LLaDAModelLM",
    config_keys={
        "vocab_size": "embedding_size",
        "width": "d_model",
        "layers": "n_layers",
        "heads": "n_heads",
        "kv_heads": "n_kv_heads",
        "head_width": "head_dim",
        "mlp_width": "mlp_hidden_size",
        "context": "max_sequence_length",
        "rope_theta": "rope_theta",
        "norm_eps": "rms_norm_eps",
        "tied_head": "weight_tying",
        "mask_id": "mask_token_id",
    },
    implemented={
        "block_type": ("llama",),
        "activation_type": ("silu",),
        "layer_norm_type": ("rms",),
        "rope": (True,),
        "layer_norm_with_affine": (None, True),
        "block_group_size": (None, 1),
        "alibi": _OFF,
        "attention_layer_norm": _OFF,
        "bias_for_layer_norm": _OFF,
        "include_bias": _OFF,
        "include_qkv_bias": _OFF,
        "input_emb_norm": _OFF,
        "multi_query_attention": _OFF,
        "scale_logits": _OFF,
        "clip_qkv": (None,),
        "quantization_config": (None,),
    },
    tensors={
        "embedding": ("model.transformer.wte",),
        "layers.{}.attention_norm": (_BLOCK + "attn_norm",),
        "layers.{}.qkv": (_BLOCK + "q_proj", _BLOCK + "k_proj", _BLOCK + "v_proj"),
        "layers.{}.attention_out": (_BLOCK + "attn_out",),
        "layers.{}.mlp_norm": (_BLOCK + "ff_norm",),
        "layers.{}.gate_up": (_BLOCK + "ff_proj", _BLOCK + "up_proj"),
        "layers.{}.down": (_BLOCK + "ff_out",),
        "norm": ("model.transformer.ln_f",),
        "head": ("model.transformer.ff_out",),
    },
    turn_end="<|eot_id|>",
)

FAMILIES = (LLAMA, QWEN2, DREAM, LLADA, QWEN2_PRM)
