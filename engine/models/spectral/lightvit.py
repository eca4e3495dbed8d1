"""The LightViT that PlantViT classifies with. Tokens are [n, rows, columns, width]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# docs/models.md lists which of these the paper states, and which are readings of it.
GLOBAL_TOKENS = 16
ATTENTION_WINDOW = 4
EXPANSIONS = (8, 4, 4)
DROPOUT = 0.3


def attend(queries: Tensor, keys: Tensor, values: Tensor, *, heads: int) -> Tensor:
    """Equation 13 for each head: softmax(Q K' / sqrt(d)) V. All are [n, tokens, width]."""
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (queries, keys, values))
    return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class Attention(nn.Module):
    """Tokens attend within their window. Global tokens attend to all, and all to them."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.global_query = nn.Linear(width, width)
        self.global_norm = nn.LayerNorm(width)
        self.global_kv = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def forward(self, tokens: Tensor, overview: Tensor) -> tuple[Tensor, Tensor]:
        count, rows, _, width = tokens.shape
        side = min(ATTENTION_WINDOW, rows)
        across = rows // side
        # Ordered by window: global attention does not care about the order.
        ordered = tokens.reshape(count, across, side, across, side, width).transpose(2, 3)
        q, k, v = self.qkv(ordered.reshape(count, rows * rows, width)).chunk(3, dim=-1)
        local = attend(
            *(part.reshape(-1, side * side, width) for part in (q, k, v)), heads=self.heads
        )
        gathered = attend(self.global_query(overview), k, v, heads=self.heads)
        overview = self.global_norm(overview + gathered)
        broadcast = attend(q, *self.global_kv(overview).chunk(2, dim=-1), heads=self.heads)
        mixed = (local.reshape(broadcast.shape) + broadcast).reshape(ordered.shape).transpose(2, 3)
        return self.out(mixed.reshape(tokens.shape)), overview


class GatedFeedForward(nn.Module):
    """Equation 14, times a gate for each channel and a gate for each token."""

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(width, width * expansion), nn.GELU(), nn.Linear(width * expansion, width)
        )
        reduced = max(4, width // 8)
        self.whole, self.each = nn.Linear(width, reduced), nn.Linear(width, reduced)
        self.channel_gate, self.token_gate = nn.Linear(reduced, width), nn.Linear(2 * reduced, 1)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.mlp(tokens)
        whole = functional.gelu(self.whole(tokens.mean(dim=(1, 2), keepdim=True)))
        each = functional.gelu(self.each(tokens))
        token_gate = self.token_gate(torch.cat([each, whole.expand_as(each)], dim=-1))
        return tokens * self.channel_gate(whole).sigmoid() * token_gate.sigmoid()


class Block(nn.Module):
    """With `post_norm`, equation 15: Z = norm(Z + sublayer(Z)); else Z + sublayer(norm(Z))."""

    def __init__(
        self, width: int, heads: int, expansion: int, dropout: float, *, post_norm: bool
    ) -> None:
        super().__init__()
        self.post_norm = post_norm
        self.attention = Attention(width, heads)
        self.feed_forward = GatedFeedForward(width, expansion)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, overview: Tensor) -> tuple[Tensor, Tensor]:
        if self.post_norm:
            attended, overview = self.attention(tokens, overview)
            tokens = self.first_norm(tokens + self.dropout(attended))
            return self.second_norm(tokens + self.dropout(self.feed_forward(tokens))), overview
        attended, overview = self.attention(self.first_norm(tokens), overview)
        tokens = tokens + self.dropout(attended)
        return tokens + self.dropout(self.feed_forward(self.second_norm(tokens))), overview


class LightViT(nn.Module):
    """[n, channels, side, side] becomes each stage's tokens, on grids of side / 2, / 4 and / 8."""

    def __init__(
        self, channels: int, side: int, width: int, heads: int, depth: int, *, published: bool
    ) -> None:
        super().__init__()
        self.widths = [width * 2**stage for stage in range(3)]
        # A 2 x 2 embedding (equation 11), then 2 x 2 merging between the stages.
        self.merges = nn.ModuleList(
            nn.Conv2d(before, after, 2, stride=2)
            for before, after in zip([channels, *self.widths], self.widths, strict=False)
        )
        self.positions = nn.Parameter(0.02 * torch.randn(side // 2, side // 2, width))
        self.overview = nn.Parameter(0.02 * torch.randn(GLOBAL_TOKENS, width))
        self.widen = nn.ModuleList(
            [nn.Identity(), *(nn.Linear(w, 2 * w) for w in self.widths[:-1])]
        )
        dropout = DROPOUT if published else 0.0
        self.blocks = nn.ModuleList(
            Block(w, heads * w // width, expansion, dropout, post_norm=published)
            for w, expansion in zip(self.widths, EXPANSIONS, strict=True)
            for _ in range(depth)
        )

    def forward(self, features: Tensor) -> Sequence[Tensor]:
        overview = self.overview.expand(len(features), -1, -1)
        blocks, depth, stages = list(self.blocks), len(self.blocks) // 3, []
        for stage, (merge, widen) in enumerate(zip(self.merges, self.widen, strict=True)):
            tokens, overview = merge(features).permute(0, 2, 3, 1), widen(overview)
            if stage == 0:
                tokens = tokens + self.positions
            for block in blocks[stage * depth : (stage + 1) * depth]:
                tokens, overview = block(tokens, overview)
            features = tokens.permute(0, 3, 1, 2)
            stages.append(features)
        return stages
