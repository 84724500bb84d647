"""What Remory's release computes, restated on its own tensor names, with none of Palimpsest's code."""

import itertools

import torch
from torch.nn.functional import silu


class PlainRelease:
    """One conversation under a released checkpoint. Its messages go through the actor's chat template whole."""

    def __init__(self, config, tensors, model, tokenizer, opening):
        self.sizes, self.residual, self.tensors = config["compressor"], config["residual"], tensors
        self.is_glm = "token_contract" in config
        self.contract = config["token_contract" if self.is_glm else "summary_contract"]
        self.model, self.tokenizer, self.opening = model, tokenizer, opening
        self.prefix = self.chat(opening)
        self.summary, self.nodes = None, []  # each node is its slots and their depth

    def chat(self, messages, **options):
        return self.tokenizer.apply_chat_template(messages, return_dict=False, **options)

    def after_prefix(self, messages, **options):
        return self.embedded(self.chat(self.opening + messages, **options)[len(self.prefix) :])

    def embedded(self, ids):
        return self.model.get_input_embeddings()(torch.tensor(ids, dtype=torch.long))

    def slots(self):
        return torch.cat([self.embedded([]), *(slots for slots, _ in self.nodes)])

    def framed(self):
        """The summary and the slots as the actor reads them, and the depth at each position."""
        ids = {name.removeprefix("student_").removesuffix("_ids"): value for name, value in self.contract.items()}
        before = ids["summary_before"] + self.summary + ids["summary_after"] + ids["memory_before"]
        depths = [0] * len(before) + [depth for slots, depth in self.nodes for _ in slots]
        return torch.cat([self.embedded(before), self.slots(), self.embedded(ids["memory_after"])]), depths

    def prompt(self, kept):
        tail = self.after_prefix(kept, add_generation_prompt=True)
        return torch.cat([self.embedded(self.prefix), self.framed()[0], tail])

    def compact(self, removed, summary):
        block, ratio = self.residual["block_tokens"], self.residual["compression_ratio"]
        new, depths = self.after_prefix(removed), []
        if self.is_glm:
            rows = self.features(torch.cat([self.slots(), new]))[len(self.slots()) :]
        else:
            old, depths = self.framed() if self.nodes else (new[:0], [])
            rows, self.nodes = self.features(torch.cat([old, new])), []
        self.summary = self.tokenizer.encode(summary, add_special_tokens=False)
        told = self.prefix + self.contract["student_summary_before_ids"] + self.summary
        states = self.model.get_decoder()(inputs_embeds=self.embedded(told)[None]).last_hidden_state
        states = states[0, -len(self.summary) :]

        for start in range(0, len(rows), block):
            depth = max(depths[start : start + block], default=0)
            self.nodes.append((self.network(rows[start : start + block], depth, states), depth + 1))
        while len(self.slots()) > self.residual["memory_budget"]:
            runs = [self.nodes[start : start + ratio] for start in range(len(self.nodes) - ratio + 1)]
            start = [len({depth for _, depth in run}) for run in runs].index(1)
            children, depth = torch.cat([slots for slots, _ in runs[start]]), runs[start][0][1]
            self.nodes[start : start + ratio] = [(self.network(self.features(children), depth, states), depth + 1)]

    def features(self, embeddings):
        """Qwen's are the outputs of the named layers, and GLM's their inputs."""
        whole = torch.cat([self.embedded(self.prefix), embeddings])
        decoder = self.model.get_decoder()
        states = decoder(inputs_embeds=whole[None], output_hidden_states=True).hidden_states
        taps = self.sizes["target_layer_ids"]
        found = [
            self.collapsed(states[tap][0], decoder.layers[tap]) if self.is_glm else states[tap + 1][0] for tap in taps
        ]
        return torch.cat(found, -1)[len(self.prefix) :]

    def collapsed(self, streams, layer):
        """A weighted sum of GLM's streams, whose weights the layer's attention works out from them."""
        if streams.ndim == 2:  # another actor, which has one
            return streams
        config, mixing, count = self.model.config.get_text_config(), layer.attn_hc, streams.shape[1]
        flat = streams.flatten(1)
        flat = flat / (flat.square().mean(-1, keepdim=True) + config.rms_norm_eps).sqrt()
        shares = (flat @ mixing.fn[:count].T * mixing.scale[0] + mixing.base[:count]).sigmoid() + config.hc_eps
        return torch.einsum("ts,tsd->td", shares, streams)

    def network(self, features, depth, summary):
        ratio, layers = self.residual["compression_ratio"], self.sizes["num_hidden_layers"]
        source = self.norm(self.times(features, "fc"), "hidden_norm")
        h = self.tensors["mask_embedding"][0].repeat(self.residual["block_tokens"] // ratio, 1)
        if not self.is_glm:
            h = h + self.tensors["depth_embedding.weight"][min(depth, 7)]
        for number in range(layers):
            at, is_last = f"layers.{number}", number == layers - 1
            rows = source[:0] if is_last else source
            positions = [*range(len(rows)), *(ratio * slot + ratio // 2 for slot in range(len(h)))]
            u = self.norm(h, f"{at}.input_layernorm")
            x = self.conv(u, u, f"{at}.attention_conv", 0)
            x = self.attend(x, torch.cat([rows, x]), f"{at}.self_attn", positions)
            h = h + self.conv(x, u, f"{at}.attention_conv", 1)
            if not (is_last or self.is_glm):
                cross = f"summary_attention.{number}"
                x = self.attend(self.norm(h, f"{cross}.query_norm"), self.norm(summary, f"{cross}.summary_norm"), cross)
                h = h + self.tensors[f"{cross}.gate"].tanh() * x
            u = self.norm(h, f"{at}.post_attention_layernorm")
            x = self.conv(u, u, f"{at}.mlp_conv", 0)
            x = silu(self.times(x, f"{at}.mlp.gate_proj")) * self.times(x, f"{at}.mlp.up_proj")
            h = h + self.conv(self.times(x, f"{at}.mlp.down_proj"), u, f"{at}.mlp_conv", 1)
        return self.norm(h, "norm") * self.tensors["output_embedding_rms"]

    def norm(self, x, name):
        return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt() * self.tensors[f"{name}.weight"]

    def times(self, x, name):
        return x @ self.tensors[f"{name}.weight"].T

    def attend(self, x, seen, name, positions=None):
        size = self.sizes["head_dim"]
        queries = self.times(x, f"{name}.q_proj").split(size, -1)
        keys, values = (self.times(seen, f"{name}.{part}_proj").split(size, -1) for part in "kv")
        heads = []
        for head, q in enumerate(queries):
            group = head * len(keys) // len(queries)
            q, k = self.norm(q, f"{name}.q_norm"), self.norm(keys[group], f"{name}.k_norm")
            if positions:
                q, k = rotated(q, positions[-len(x) :]), rotated(k, positions)
            heads.append((q @ k.T / size**0.5).softmax(-1) @ values[group])
        return self.times(torch.cat(heads, -1), f"{name}.o_proj")

    def conv(self, x, u, name, side):
        if "dflash2" not in self.sizes:
            return x
        base, out = self.tensors[f"{name}.base_kernel"][side], torch.zeros_like(x)
        dynamic = self.times(u, f"{name}.kernel_projection").view(len(x), 2, 2, -1)[:, side]
        for slot, back in itertools.product(range(len(x)), range(2)):
            if slot % 8 >= back:
                out[slot] += (base[back] + dynamic[slot, back].repeat_interleave(16)) * x[slot - back]
        return out


def rotated(x, positions):
    angles = torch.tensor(positions)[:, None] / 1e7 ** (torch.arange(0, x.shape[-1], 2) / x.shape[-1])
    turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)
    return torch.cat([turned.real, turned.imag], -1)
