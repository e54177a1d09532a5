"""What each model family calls its tensors and config keys, and which settings we implement."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True, kw_only=True)
class Family:
    """How one architecture's config keys and tensors map to `ModelConfig` and our weights."""

    model_type: str
    architecture: str
    config_keys: Mapping[str, str]
    """The family's key for each field of `ModelConfig`, or of its `experts`."""
    implemented: Mapping[str, tuple[object, ...]]
    """The values that we implement, for each key that changes the maths. None stands for absent."""
    tensors: Mapping[str, tuple[str, ...]]
    """The family's tensors for each of our modules or weights; several are fused, in this order."""
    traits: Mapping[str, int | str | None] = field(default_factory=dict)
    """Fields of `ModelConfig` that no config key states, or whose key may be absent."""
    turn_end: str | None = None
    """A token that ends a chat turn although the config does not list it as an end token."""
    window_key: str | None = None
    """A key that sets a sliding window with no switch beside it."""
    scales_rope: bool = False
    """Whether it reads RoPE scaling as transformers' Llama does."""
    chat_options: Mapping[str, object] = field(default_factory=dict)
    """Variables of the chat template that the model was trained with."""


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
    scales_rope=True,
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
    scales_rope=False,
)

QWEN2_PRM = replace(
    QWEN2,
    architecture="Qwen2ForProcessRewardModel",
    tensors={**QWEN2.tensors, "head.hidden": ("score.0",), "head.classes": ("score.2",)},
    traits={"qkv_bias": True, "scores_steps": True},
)

ACECODE_RM = replace(
    QWEN2,
    architecture="Qwen2ForCausalRM",
    tensors={
        **QWEN2.tensors,
        "head.weight": ("v_head.summary.weight",),
        "head.bias": ("v_head.summary.bias",),
    },
    traits={"qkv_bias": True, "scores_steps": True, "value_head": True},
)

SKYWORK_PRM = replace(
    ACECODE_RM, architecture="Qwen2ForPrmModel", traits={**ACECODE_RM.traits, "plain_lines": True}
)

SKYWORK_RM = replace(SKYWORK_PRM, architecture="Qwen2ForRewardModel")

QWEN3 = replace(
    LLAMA,
    model_type="qwen3",
    architecture="Qwen3ForCausalLM",
    tensors={
        **LLAMA.tensors,
        "layers.{}.query_norm": ("model.layers.{}.self_attn.q_norm",),
        "layers.{}.key_norm": ("model.layers.{}.self_attn.k_norm",),
    },
    traits={"qk_norm": True},
)

SDAR = replace(
    QWEN3,
    model_type="sdar",
    architecture="SDARForCausalLM",
    config_keys={**QWEN3.config_keys, "mask_id": "mask_token_id", "attention_block": "block_size"},
    traits={"qk_norm": True, "own_sampler": "sdar", "mask_id": None, "attention_block": 4},
    turn_end="<|im_end|>",
    scales_rope=False,
)

A2D_QWEN3 = replace(
    QWEN3,
    model_type="a2d-qwen3",
    architecture="A2DQwen3LMHeadModel",
    config_keys={**QWEN3.config_keys, "mask_id": "mask_token_id"},
    traits={"qk_norm": True, "own_sampler": "mdlm", "mask_id": None},
    turn_end="<|im_end|>",
    scales_rope=False,
    chat_options={"enable_thinking": False},
)

PHI = replace(
    LLAMA,
    model_type="phi3",
    architecture="Phi3ForCausalLM",
    tensors={
        **LLAMA.tensors,
        "layers.{}.qkv": ("model.layers.{}.self_attn.qkv_proj",),
        "layers.{}.gate_up": ("model.layers.{}.mlp.gate_up_proj",),
    },
    turn_end="<|im_end|>",
    window_key="sliding_window",
    scales_rope=False,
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

_MLP = "model.layers.{}.mlp."
_EXPERT, _SHARED = _MLP + "experts.{}.", _MLP + "shared_experts."

LLADA2 = Family(
    model_type="llada2_moe",
    architecture="LLaDA2MoeModelLM",
    config_keys={
        **LLAMA.config_keys,
        "rotary_share": "partial_rotary_factor",
        "experts.count": "num_experts",
        "experts.chosen": "num_experts_per_tok",
        "experts.groups": "n_group",
        "experts.chosen_groups": "topk_group",
        "experts.shared": "num_shared_experts",
        "experts.width": "moe_intermediate_size",
        "experts.scale": "routed_scaling_factor",
        "experts.first_layer": "first_k_dense_replace",
    },
    implemented={
        "hidden_act": (None, "silu"),
        "score_function": (None, "sigmoid"),
        "norm_topk_prob": (None, True),
        "use_qk_norm": (None, True),
        "use_bias": _OFF,
        "use_qkv_bias": _OFF,
        "norm_head": _OFF,
        "use_sliding_window": _OFF,
        "quantization_config": (None,),
    },
    tensors={
        **LLAMA.tensors,
        "embedding": ("model.word_embeddings",),
        "layers.{}.qkv": ("model.layers.{}.attention.query_key_value",),
        "layers.{}.query_norm": ("model.layers.{}.attention.query_layernorm",),
        "layers.{}.key_norm": ("model.layers.{}.attention.key_layernorm",),
        "layers.{}.attention_out": ("model.layers.{}.attention.dense",),
        "layers.{}.experts.router": (_MLP + "gate",),
        "layers.{}.experts.router.bias": (_MLP + "gate.expert_bias",),
        "layers.{}.experts.gate_up": (_EXPERT + "gate_proj", _EXPERT + "up_proj"),
        "layers.{}.experts.down": (_EXPERT + "down_proj",),
        "layers.{}.experts.shared_gate_up": (_SHARED + "gate_proj", _SHARED + "up_proj"),
        "layers.{}.experts.shared_down": (_SHARED + "down_proj",),
    },
    traits={"qk_norm": True, "attention_block": 32},
    turn_end="<|role_end|>",
)

FAMILIES = [LLAMA, QWEN2, DREAM, LLADA, QWEN2_PRM, ACECODE_RM, QWEN3, PHI, LLADA2]
FAMILIES += [SDAR, A2D_QWEN3, SKYWORK_PRM, SKYWORK_RM]
