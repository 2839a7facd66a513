"""The gpt recipe written again in PyTorch, to check run-train against."""

import torch
import torch.nn.functional as F


def loss(weights, windows, heads):
    inputs, targets = windows[:, :-1], windows[:, 1:]
    batch, time = inputs.shape

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def linear(x, name):
        return F.linear(x, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    x = weights["token_embedding"][inputs] + weights["position_embedding"]
    future = torch.ones(time, time).triu(1).bool()
    for block in sorted({name.rsplit(".", 2)[0] for name in weights if name.startswith("blocks.")}):
        parts = linear(norm(x, f"{block}.attention_norm"), f"{block}.attention_in").chunk(3, dim=-1)
        query, key, value = (part.view(batch, time, heads, -1).transpose(1, 2) for part in parts)
        scores = (query @ key.transpose(2, 3) / query.shape[-1] ** 0.5).masked_fill(future, -torch.inf)
        x = x + linear((scores.softmax(-1) @ value).transpose(1, 2).flatten(2), f"{block}.attention_out")
        x = x + linear(F.gelu(linear(norm(x, f"{block}.mlp_norm"), f"{block}.mlp_in")), f"{block}.mlp_out")
    logits = norm(x, "final_norm") @ weights["token_embedding"].T
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def tokens_of(text):
    vocabulary = {character: token for token, character in enumerate(sorted(set(text)))}
    return torch.tensor([vocabulary[character] for character in text])


def validation_loss(weights, text, context, heads):
    tokens = tokens_of(text)
    return loss(weights, tokens[int(len(tokens) * 0.9) :].unfold(0, context + 1, context), heads).item()
