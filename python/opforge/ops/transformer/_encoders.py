"""The encoders whose layers the fused one can replace, by how they differ from BERT."""

from typing import NamedTuple


class Encoder(NamedTuple):
    #: Its folder in `transformers.models`, and there the classes of its layers and of its model.
    name: str
    layer: str
    model: str
    #: The model's list of layers. None unless the model's second argument is a mask of padding.
    layers: str | None = "encoder.layer"

    # The rest are paths from a layer.
    attention: str = "attention.self"
    qkv: tuple[str, ...] = ("query", "key", "value")
    #: In the order of the fused layer's own: attention's output, the norm in the middle, the two
    #: projections after it, and the other norm.
    others: tuple[str, ...] = (
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    )
    heads: str = "attention.self.num_attention_heads"
    #: The ratios: of attention's weights, of its output if it has one, and of the layer's output.
    dropouts: tuple[str, str | None, str] = (
        "attention.self.dropout.p",
        "attention.output.dropout.p",
        "output.dropout.p",
    )

    is_pre_norm: bool = False
    #: The config's field.
    activation: str = "hidden_act"

    @property
    def projections(self) -> tuple[str, ...]:
        return tuple(f"{self.attention}.{name}" for name in self.qkv)


BERT = Encoder("bert", "BertLayer", "BertModel")
ENCODERS = (
    BERT,
    Encoder("roberta", "RobertaLayer", "RobertaModel"),
    Encoder("xlm_roberta", "XLMRobertaLayer", "XLMRobertaModel"),
    Encoder(
        "distilbert",
        "TransformerBlock",
        "DistilBertModel",
        layers="transformer.layer",
        attention="attention",
        qkv=("q_lin", "k_lin", "v_lin"),
        others=("attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
        heads="attention.n_heads",
        dropouts=("attention.dropout.p", None, "ffn.dropout.p"),
        activation="activation",
    ),
    Encoder(
        "vit",
        "ViTLayer",
        "ViTModel",
        layers=None,
        attention="attention",
        qkv=("q_proj", "k_proj", "v_proj"),
        others=("attention.o_proj", "layernorm_after", "mlp.fc1", "mlp.fc2", "layernorm_before"),
        heads="attention.num_attention_heads",
        dropouts=("attention.attention_dropout", "dropout.p", "dropout.p"),
        is_pre_norm=True,
    ),
)
