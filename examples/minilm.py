"""A pretrained sentence embedder, which needs `transformers`. As a script, this is a plain ExecuTorch export."""

import torch
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE = "The train to the coast leaves at seven, so we should be at the station well before that."


class Embedder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bert = transformers.AutoModel.from_pretrained(NAME, add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.bert(tokens, attention_mask=mask).last_hidden_state
        weights = mask.unsqueeze(-1).to(states.dtype)
        return (states * weights).sum(1) / weights.sum(1)


def make(length: int = 128) -> tuple[Embedder, tuple[torch.Tensor, torch.Tensor]]:
    """The model, and one sentence that is padded to `length` tokens."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    encoded = tokenizer(SENTENCE, padding="max_length", max_length=length, return_tensors="pt")
    return Embedder().eval(), (encoded["input_ids"], encoded["attention_mask"])


if __name__ == "__main__":
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    exported = torch.export.export(*make())
    program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
    with open("minilm.pte", "wb") as file:
        file.write(program.buffer)
